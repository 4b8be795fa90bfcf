from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hecsync import _arrow, _native


class Recording:
    """What `hecsync serve --record`, `watch --record` or the library's `Recorder` wrote.

    >>> Recording("run.hrec").table("Position", ticks=range(0, 3000, 30)).to_pandas()
    """

    components: list[str]
    """The names of its components."""
    ticks: range
    """From its first tick to its last. Some of those between may not be recorded."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises `OSError` or `RecordingError`, and warns of a file that does not end well."""
        self._path = Path(path).absolute()
        description = _native.describe(self._path)
        first, last = description.first_and_last or (0, -1)
        self.components = description.components
        self.ticks = range(first, last + 1)
        if description.is_cut_short:
            warnings.warn(f"{path} is cut short; its whole ticks are read", stacklevel=2)
        if description.has_trailing_data:
            warnings.warn(f"{path} goes on after its end; the rest is not read", stacklevel=2)

    def table(self, component: str, ticks: range | None = None) -> pa.Table:
        """A row for each entity that has the component, at each recorded tick in `ticks`.

        The columns are `tick`, `entity` and one for each field. Raises `KeyError` for an unknown
        component, and `RecordingError` at damage.
        """
        return self.batches(component, ticks).read_all()

    def batches(self, component: str, ticks: range | None = None) -> pa.RecordBatchReader:
        """Like `table`, in parts of whole ticks and about 8 MiB, so that memory stays bounded."""
        ticks = self.ticks if ticks is None else ticks
        if not isinstance(ticks, range):
            raise TypeError(f"ticks must be a range, such as range(10, 20), not {ticks!r}")
        if ticks.start < 0 or ticks.step < 0:
            raise ValueError(f"ticks must rise from zero or more, and {ticks} does not")
        stop = max(0, min(ticks.stop, self.ticks.stop))
        reader = _native.Reader(self._path, component, (min(ticks.start, stop), stop, ticks.step))
        columns, is_last = reader.read()
        first = _arrow.batch(columns)
        return pa.RecordBatchReader.from_batches(first.schema, _rest(reader, first, is_last))

    def __repr__(self) -> str:
        return f"Recording({str(self._path)!r})"


def _rest(reader: _native.Reader, batch: pa.RecordBatch, is_last: bool) -> Iterator[pa.RecordBatch]:
    while True:
        if batch.num_rows:
            yield batch
        if is_last:
            return
        columns, is_last = reader.read()
        batch = _arrow.batch(columns)
