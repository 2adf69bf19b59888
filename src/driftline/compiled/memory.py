"""Allocating, resizing, saving and loading the arrays of a block, driven by its table of fields.

A block's header is a run of 64-bit words. Each array has four: its address and its three extents.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from driftline.compiled.kernels import Array, entry, inline, kernel, primitive, view_memory

WORD = 8
ARRAY_WORDS = 4
_SLOT = np.dtype([("data", "i8"), ("planes", "i8"), ("rows", "i8"), ("columns", "i8")])

# `word` is where the array's four words start. An extent is `header[extent]`, or `-extent` if negative.
FIELD = np.dtype([("word", "i8"), ("item_bytes", "i8"), ("extents", "i8", 3)])

_calloc = types.ExternalFunction("calloc", types.intp(types.intp, types.intp))
_realloc = types.ExternalFunction("realloc", types.intp(types.intp, types.intp))
_free = types.ExternalFunction("free", types.void(types.intp))
_memcpy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))
_memset = types.ExternalFunction("memset", types.intp(types.intp, types.int32, types.intp))


@primitive
def array_at(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    """`array_at(address, n, np.int64)` views memory that something else owns."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))
        return view_memory(context, builder, array_type, pointer, [arguments[1]])

    return array_type(types.intp, types.intp, dtype), generate


@primitive
def prefetch(_: Any, values: Any, index: Any) -> Any:
    """`prefetch(a, i)` asks for `a[i]` to be brought into the cache. An index out of bounds does no harm."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        element = builder.gep(context.make_array(values)(context, builder, arguments[0]).data, [arguments[1]])
        pointer, number = builder.bitcast(element, cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, number(0), number(3), number(1)])  # to read, to keep, and data
        return context.get_dummy_value()

    return types.none(values, types.intp), generate


@inline
def _slot(address: int, field: Any) -> Any:
    return array_at(address + field["word"] * WORD, 1, _SLOT)[0]


@inline
def _declared_extent(address: int, field: Any, axis: int) -> int:
    extent = field["extents"][axis]
    return -extent if extent < 0 else array_at(address, extent + 1, np.int64)[extent]


@inline
def _bytes_of(slot: Any, field: Any) -> int:
    return slot["planes"] * slot["rows"] * slot["columns"] * field["item_bytes"]


@kernel
def _allocated(address: int) -> int:
    if address == 0:
        raise MemoryError("no memory left for a learner's state")
    return address


@kernel
def _resize(slot: Any, item_bytes: int, planes: int, rows: int, columns: int) -> None:
    """Keep each element that both shapes have, and zero the new ones."""
    old, old_planes, old_rows, old_columns = slot["data"], slot["planes"], slot["rows"], slot["columns"]
    plane_bytes = rows * columns * item_bytes
    if rows == old_rows and columns == old_columns:  # a long array grows without a second copy
        new = _allocated(_realloc(old, max(1, planes * plane_bytes)))
        if planes > old_planes:
            _memset(new + old_planes * plane_bytes, 0, (planes - old_planes) * plane_bytes)
    else:
        new = _allocated(_calloc(max(1, planes * plane_bytes), 1))
        for plane in range(min(planes, old_planes)):
            for row in range(min(rows, old_rows)):
                target = new + (plane * rows + row) * columns * item_bytes
                source = old + (plane * old_rows + row) * old_columns * item_bytes
                _memcpy(target, source, min(columns, old_columns) * item_bytes)
        _free(old)
    slot["data"], slot["planes"], slot["rows"], slot["columns"] = new, planes, rows, columns


@kernel
def fit_arrays(address: int, fields: Array) -> None:
    for field in fields:
        slot = _slot(address, field)
        planes = _declared_extent(address, field, 0)
        rows = _declared_extent(address, field, 1)
        columns = _declared_extent(address, field, 2)
        if planes != slot["planes"] or rows != slot["rows"] or columns != slot["columns"]:
            _resize(slot, field["item_bytes"], planes, rows, columns)


@kernel
def size_of(address: int, words: int, fields: Array) -> int:
    size = words * WORD
    for field in fields:
        size += _bytes_of(_slot(address, field), field)
    return size


fit_from_python = entry(fit_arrays)
size_from_python = entry(size_of)


@entry
def allocate(words: int) -> int:
    return _allocated(_calloc(words, WORD))


@entry
def release(address: int, fields: Array) -> None:
    for field in fields:
        _free(_slot(address, field)["data"])
    _free(address)


@kernel
def _duplicate(address: int, size: int) -> int:
    return _memcpy(_allocated(_realloc(0, max(1, size))), address, size)


@entry
def clone(address: int, words: int, fields: Array) -> int:
    copy = _duplicate(address, words * WORD)
    for field in fields:
        slot = _slot(copy, field)
        if slot["data"]:  # an array that never had elements has no memory, and a new key has many
            slot["data"] = _duplicate(slot["data"], _bytes_of(slot, field))
    return copy


@entry
def save(address: int, words: int, fields: Array, out: Array) -> None:
    """Write the header, without its addresses, and then each array."""
    start: Any = np.intp(out.ctypes.data)
    _memcpy(start, address, words * WORD)
    position = start + words * WORD
    for field in fields:
        slot = _slot(address, field)
        _memcpy(position, slot["data"], _bytes_of(slot, field))
        position += _bytes_of(slot, field)
        _slot(start, field)["data"] = 0


@entry
def load(address: int, words: int, fields: Array, saved: Array) -> bool:
    """Fill a blank block from what `save` wrote. False if the length disagrees with the header."""
    start: Any = np.intp(saved.ctypes.data)
    if len(saved) < words * WORD or size_of(start, words, fields) != len(saved):
        return False
    _memcpy(address, start, words * WORD)
    position = start + words * WORD
    for field in fields:
        _slot(address, field)["data"] = 0
    for field in fields:
        slot = _slot(address, field)
        slot["data"] = _duplicate(position, _bytes_of(slot, field))
        position += _bytes_of(slot, field)
    return True
