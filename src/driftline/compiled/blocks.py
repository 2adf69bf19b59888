"""Blocks: state made of named scalars and flat arrays, which a kernel receives as one pointer.

    class Histogram(Block):
        bins: int
        total: float
        counts: Array = array(np.float64, "bins")

    @entry
    def add(histogram: Histogram, value: int) -> None:
        if value >= histogram.bins:
            histogram.bins = value + 1
            fit(histogram)
        histogram.counts[value] += 1

A field is an `int`, a `float`, a `bool`, an `array`, or another block. Everything starts at zero. Because a
block is a bare address, one compiled call can visit thousands of keys, and saving it is copying its bytes.
"""

import ctypes
import functools
import inspect
import zlib
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numba
import numpy as np
from numba import types
from numba.core import imputils
from numba.core.typing import templates
from numba.extending import NativeValue, models, overload, register_model, type_callable, typeof_impl, unbox
from numpy.typing import DTypeLike

from driftline.compiled import memory
from driftline.compiled.kernels import Array as Array
from driftline.compiled.kernels import view_memory
from driftline.errors import StateError

B = TypeVar("B", bound="Block")

_SCALARS: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}


class _Shape(NamedTuple):
    dtype: np.dtype[Any]
    extents: tuple[str | int, ...]


def array(dtype: DTypeLike, *extents: str | int) -> Any:
    """Declare an array of up to three axes. An extent is a constant, or the name of an `int` field."""
    return _Shape(np.dtype(dtype), extents)


class _Field:
    """One field, as Python sees it. Arrays come out as read-only copies: only kernels change them."""

    def __init__(self, word: int, kind: Any) -> None:
        self.word = word
        self.kind = kind

    def __get__(self, block: "Block", owner: type) -> Any:
        address = block.address + self.word * memory.WORD
        if isinstance(self.kind, _Shape):
            data, *extents = (ctypes.c_int64 * memory.ARRAY_WORDS).from_address(address)
            content = ctypes.string_at(data, extents[0] * extents[1] * extents[2] * self.kind.dtype.itemsize)
            return np.frombuffer(content, self.kind.dtype).reshape(extents[: len(self.kind.extents)])
        if self.kind in _SCALARS:
            return _SCALARS[self.kind].from_address(address).value
        part = object.__new__(self.kind)
        part.address, part._whole = address, block
        return part

    def __set__(self, block: "Block", value: float) -> None:
        _SCALARS[self.kind].from_address(block.address + self.word * memory.WORD).value = value


class _BlockClass(type):
    """Lays out a block's header from its annotations, after the fields that it inherits."""

    fields: dict[str, _Field]
    words: int
    arrays: Array
    layout_id: bytes

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> "_BlockClass":
        return super().__new__(cls, name, bases, {"__slots__": (), **namespace})

    def __init__(cls, name: str, bases: tuple[Any, ...], namespace: dict[str, Any]) -> None:
        if not bases:
            cls.fields, cls.words, cls.arrays, cls.layout_id = {}, 0, np.empty(0, memory.FIELD), b""
            return
        cls.fields = dict(cls.fields)
        for field, annotation in inspect.get_annotations(cls).items():
            cls._add(field, namespace.get(field, annotation))
        cls._numba_type_ = BlockType(cls)

    def _add(cls, name: str, kind: Any) -> None:
        field = cls.fields[name] = _Field(cls.words, kind)
        setattr(cls, name, field)
        if isinstance(kind, _Shape):
            extents = [cls.fields[e].word if isinstance(e, str) else -e for e in (*kind.extents, 1, 1)[:3]]
            arrays = np.array([(field.word, kind.dtype.itemsize, extents)], memory.FIELD)
            words, description = memory.ARRAY_WORDS, repr((kind.dtype.descr, kind.extents))
        elif kind in _SCALARS:
            arrays, words, description = np.empty(0, memory.FIELD), 1, kind.__name__
        else:
            arrays, words, description = kind.arrays.copy(), kind.words, kind.layout_id.hex()
            arrays["word"] += field.word
            arrays["extents"][arrays["extents"] >= 0] += field.word
        cls.words += words
        cls.arrays = np.concatenate([cls.arrays, arrays])
        cls.layout_id = zlib.crc32(cls.layout_id + f"{name}:{description}".encode()).to_bytes(4)


class Block(metaclass=_BlockClass):
    """The Python handle that owns a block's memory. Keywords give scalar fields their first values."""

    __slots__ = ("_whole", "address")
    _numba_type_: ClassVar["BlockType"]

    def __init__(self, **scalars: float) -> None:
        self._allocate()
        for name, value in scalars.items():
            setattr(self, name, value)
        fit(self)

    def _allocate(self) -> None:
        _compile_release()
        self.address: int = memory.allocate(type(self).words)
        self._whole: Block | None = None

    def __del__(self, release: Any = memory.release) -> None:  # bound early, to outlive the module at exit
        if getattr(self, "_whole", self) is None:
            release(self.address, type(self).arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy own its memory, instead of sharing an address."""
        return type(self).from_bytes, (self.to_bytes(),)

    def copy(self) -> Self:
        layout = type(self)
        block = object.__new__(layout)
        block.address, block._whole = memory.clone(self.address, layout.words, layout.arrays), None
        return block

    @property
    def nbytes(self) -> int:
        return memory.size_from_python(self.address, type(self).words, type(self).arrays)

    @property
    def saved_bytes(self) -> int:
        return len(type(self).layout_id) + self.nbytes

    def save_into(self, target: memoryview) -> None:
        """Write to the first `saved_bytes` of `target`."""
        layout = type(self)
        target[:4] = layout.layout_id
        memory.save(self.address, layout.words, layout.arrays, np.frombuffer(target[4:], np.uint8))

    def to_bytes(self) -> bytes:
        content = bytearray(self.saved_bytes)
        self.save_into(memoryview(content))
        return bytes(content)

    @classmethod
    def from_bytes(cls, saved: bytes | memoryview) -> Self:
        if saved[:4] != cls.layout_id:
            raise StateError(f"this {cls.__name__} was saved with a layout that this release does not know")
        block = object.__new__(cls)
        block._allocate()
        content = np.frombuffer(memoryview(saved).toreadonly()[4:], np.uint8)
        if not memory.load(block.address, cls.words, cls.arrays, content):
            raise StateError(f"this saved {cls.__name__} is damaged: its length is wrong")
        return block


@functools.cache
def _compile_release() -> None:
    """Ahead of the first `__del__`, which may run at exit or in the middle of another compilation."""
    memory.release(0, Block.arrays)


def fit(block: Block) -> None:
    """Resize the block's arrays to their declared extents, keeping their contents and zeroing the rest.

    In a kernel, an array that was read from the block before this call must not be used after it.
    """
    memory.fit_from_python(block.address, type(block).arrays)


def size(block: Block) -> int:
    """`nbytes`, for kernels."""
    return block.nbytes


def at(layout: type[B], address: int) -> B:
    """In a kernel: the block at this address. A subclass's block may be viewed as its base class."""
    raise TypeError("at() works only in kernels")


# The rest teaches Numba the same things.


class BlockType(types.Type):  # type: ignore[misc]
    def __init__(self, layout: _BlockClass) -> None:
        self.layout = layout
        super().__init__(f"{layout.__module__}.{layout.__qualname__}")


@register_model(BlockType)
class _BlockModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, block_type: BlockType) -> None:
        super().__init__(manager, block_type, manager.lookup(types.CPointer(types.int64)).get_value_type())


def _type_of(kind: Any) -> Any:
    if isinstance(kind, _Shape):
        return types.Array(numba.from_dtype(kind.dtype), len(kind.extents), "C")
    return numba.typeof(kind()) if kind in _SCALARS else kind._numba_type_


@templates.infer_getattr
class _BlockAttributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = BlockType

    def generic_resolve(self, block_type: BlockType, name: str) -> Any:
        field = block_type.layout.fields.get(name)
        return _type_of(field.kind) if field else types.intp if name == "address" else None


def _pointer_to(context: Any, builder: Any, header: Any, word: int, kind: Any = types.int64) -> Any:
    pointer = builder.gep(header, [context.get_constant(types.intp, word)], inbounds=True)
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer())


def _read_field(context: Any, builder: Any, block_type: BlockType, header: Any, name: str) -> Any:
    if name == "address":
        return builder.ptrtoint(header, context.get_value_type(types.intp))
    field = block_type.layout.fields[name]
    kind = _type_of(field.kind)
    if isinstance(kind, BlockType):
        return _pointer_to(context, builder, header, field.word)
    if isinstance(kind, types.Array):
        data = builder.load(_pointer_to(context, builder, header, field.word, types.voidptr))
        shape = [
            builder.load(_pointer_to(context, builder, header, field.word + 1 + axis))
            if isinstance(extent, str)
            else context.get_constant(types.intp, extent)
            for axis, extent in enumerate(field.kind.extents)
        ]
        return view_memory(context, builder, kind, data, shape)
    return context.unpack_value(builder, kind, _pointer_to(context, builder, header, field.word, kind))


def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field = signature.args[0].layout.fields[name]
    if field.kind not in _SCALARS:
        raise TypeError(f"{name} is not a scalar: change its elements, or its extents and call fit()")
    kind = _type_of(field.kind)
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    context.pack_value(builder, kind, value, _pointer_to(context, builder, arguments[0], field.word, kind))


def _unbox(block_type: BlockType, block: Any, unboxer: Any) -> Any:
    attribute = unboxer.pyapi.object_getattr_string(block, "address")
    address = unboxer.pyapi.long_as_longlong(attribute)
    unboxer.pyapi.decref(attribute)
    return NativeValue(unboxer.builder.inttoptr(address, unboxer.context.get_value_type(block_type)))


# Not an inlined overload: that would run Numba's dead code pass, which drops writes to a block's fields.
@type_callable(at)
def _type_at(_: Any) -> Any:
    return lambda layout, address: layout.instance_type


@imputils.lower_builtin(at, types.TypeRef, types.int64)
def _lower_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))


def _compile_fit(block: BlockType) -> Any:
    arrays = block.layout.arrays
    return lambda block: memory.fit_arrays(block.address, arrays)


def _compile_size(block: BlockType) -> Any:
    words, arrays = block.layout.words, block.layout.arrays
    return lambda block: memory.size_of(block.address, words, arrays)


imputils.lower_getattr_generic(BlockType)(_read_field)
imputils.lower_setattr_generic(BlockType)(_write_field)
unbox(BlockType)(_unbox)
typeof_impl.register(_BlockClass)(lambda layout, _: types.TypeRef(layout._numba_type_))
overload(fit, strict=False, jit_options={"_nrt": False})(_compile_fit)
overload(size, strict=False, jit_options={"_nrt": False})(_compile_size)
