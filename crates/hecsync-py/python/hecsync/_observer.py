from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

import pyarrow as pa

from hecsync import _arrow, _native


class View(NamedTuple):
    """What is strictly nearer than `radius` to a point."""

    x: float
    y: float
    radius: float
    z: float = 0.0


def _checked(view: View | tuple[float, float, float]) -> View:
    view = View(*view)
    if not (all(map(math.isfinite, (view.x, view.y, view.z))) and view.radius > 0):
        raise ValueError(f"a view needs a finite point and a positive radius, not {view}")
    return view


class Observer:
    """A live copy of what any hecsync server lets it see, one whole tick at a time.

    >>> with Observer("127.0.0.1:7777", view=(300, 300, 50)) as observer:
    ...     for tick in observer:
    ...         print(tick, observer.table("Position").num_rows)
    """

    components: list[str]
    """The names of the server's components."""

    def __init__(
        self,
        address: str,
        *,
        view: View | tuple[float, float, float] | None = None,
        components: Iterable[str] | None = None,
        every: int = 1,
        period: float | None = None,
        token: str | bytes | None = None,
        server_key: str | None = None,
    ) -> None:
        """Connects to `HOST:PORT` and waits for approval, or raises `ServerError`.

        With `components` it gets only those. With `every` it gets each Nth tick. With `period`
        it gets at most one in that many seconds, and so cannot fall behind.
        """
        if every < 1 or (period is not None and (every > 1 or not period > 0)):
            raise ValueError("give either `every`, of 1 or more, or a positive `period`")
        if isinstance(components, str):
            components = [components]
        chosen = None if components is None else list(components)
        self._view = None if view is None else _checked(view)
        self._warned_of: float | None = None
        self._connection = _native.Connection(
            address,
            {
                "view": self._view,
                "components": chosen,
                "every": every,
                "period": None if period is None else timedelta(seconds=period),
                "token": token.encode() if isinstance(token, str) else token,
                "server_key": server_key,
            },
        )
        try:
            # The server ends a connection that it does not approve in time.
            while (names := self._connection.poll_approval()) is None:
                pass
            self.components = names
            for name in chosen or []:
                self.table(name)
        except BaseException:
            self.close()
            raise

    @property
    def granted_radius(self) -> float | None:
        """How far the server lets it see: infinite where distance limits nothing.

        It is `None` until the server has said, which is no later than the first tick.
        """
        return self._connection.granted_radius()

    def next_tick(self, timeout: float | None = None) -> int | None:
        """Waits for the next tick and returns its number, or `None` once the server has stopped.

        Raises `TimeoutError` after `timeout` seconds, and `ServerError` if the server is lost.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            tick, has_stopped = self._connection.poll_tick()
            if tick is not None:
                self._warn_of_cut_view()
            if tick is not None or has_stopped:
                return tick
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no tick came in {timeout} s")

    def table(self, component: str) -> pa.Table:
        """The component at the current tick, with the columns of `Recording.table`."""
        return pa.Table.from_batches([_arrow.batch(self._connection.columns(component))])

    def set_view(self, view: View | tuple[float, float, float]) -> None:
        """Asks for another view. Ticks that are on their way still have the old one."""
        self._connection.set_view(_checked(view))
        # Those ticks also have the old grant, which is no reason to warn.
        self._view, self._warned_of = _checked(view), self.granted_radius

    def close(self) -> None:
        """Leaves the server."""
        self._connection.close()

    def __iter__(self) -> Iterator[int]:
        return iter(self.next_tick, None)

    def __enter__(self) -> Observer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _warn_of_cut_view(self) -> None:
        radius = self.granted_radius
        if radius is None or radius == self._warned_of:
            return
        self._warned_of = radius
        if self._view is None and radius == 0:
            warnings.warn("this server shows positions only from nearby; give a view", stacklevel=3)
        elif self._view is not None and radius < self._view.radius:
            warnings.warn(f"the server cuts the view's radius to {radius}", stacklevel=3)
