"""Wraps the native buffers as Arrow arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

if TYPE_CHECKING:
    from hecsync._native import Buffers

_OFFSET_BYTES = 4


def _bitmap(flags: bytes) -> pa.Buffer | None:
    as_bytes = _from_buffers(pa.uint8(), len(flags), [None, pa.py_buffer(flags)])
    return as_bytes.cast(pa.bool_()).buffers()[1]


def _from_buffers(
    kind: pa.DataType,
    length: int,
    buffers: list[Any],
    children: list[pa.Array[Any]] | None = None,
) -> pa.Array[Any]:
    return pa.Array.from_buffers(kind, length, buffers, children=children)


def _values(column: Buffers, validity: pa.Buffer | None) -> pa.Array[Any]:
    # The stubs take only literal names.
    kind: pa.DataType = pa.type_for_alias(cast(Any, column.kind))
    values = pa.py_buffer(column.values)
    if column.text_offsets is not None:
        count = len(column.text_offsets) // _OFFSET_BYTES - 1
        return _from_buffers(kind, count, [validity, pa.py_buffer(column.text_offsets), values])
    if column.kind == "bool":
        return _from_buffers(kind, values.size, [validity, _bitmap(column.values)])
    return _from_buffers(kind, values.size // kind.byte_width, [validity, values])


def _array(column: Buffers) -> pa.Array[Any]:
    validity = _bitmap(column.present) if column.present else None
    if column.list_offsets is None:
        return _values(column, validity)
    items = _values(column, None)
    buffers = [validity, pa.py_buffer(column.list_offsets)]
    return _from_buffers(pa.list_(items.type), column.rows, buffers, [items])


def batch(columns: list[Buffers]) -> pa.RecordBatch:
    names = [column.name for column in columns]
    return pa.RecordBatch.from_arrays([_array(column) for column in columns], names=names)
