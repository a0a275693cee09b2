"""Gives the rows of a caller's torch or numpy bitmask as plain memory, without importing either."""

from __future__ import annotations

from operator import index as as_index
from typing import Any

from xtml_grammar.errors import SetupError

_SHAPE = "must be a torch or numpy array of int32 on the CPU, whose rows are contiguous"


class Rows(dict[int, memoryview]):
    """The first `size` bytes of each row. A server fills one bitmask often, so they are kept."""

    __slots__ = ("_array", "_count", "_memory", "_size", "_width", "bitmask")

    def __init__(self, bitmask: Any, size: int) -> None:
        self.bitmask = bitmask
        self._size = size
        try:
            self._array = bitmask.numpy() if hasattr(bitmask, "numpy") else bitmask
            view = memoryview(self._array)
        except (RuntimeError, TypeError, ValueError) as error:
            raise SetupError("bitmask", f"{_SHAPE} ({error})") from None
        shape, strides = view.shape or (), view.strides or ()
        is_int32 = view.format in "iIlL" and view.itemsize == 4
        if not is_int32 or view.readonly or len(shape) not in (1, 2) or strides[-1] != 4:
            raise SetupError("bitmask", _SHAPE)
        self._count, self._width = (shape[0] if len(shape) == 2 else 1), 4 * shape[-1]
        if self._width < size:
            reason = f"has {shape[-1]:,} words a row; the vocabulary needs {size // 4:,}"
            raise SetupError("bitmask", reason)
        self._memory = view.cast("B") if view.c_contiguous and self._count else None

    def __missing__(self, index: int) -> memoryview:
        if not hasattr(index, "__index__") or not 0 <= index < self._count:
            raise SetupError("index", f"must be one of the bitmask's {self._count:,} rows")
        width, size = self._width, self._size
        if self._memory is None:
            row = memoryview(self._array[index]).cast("B")
        else:
            start = as_index(index) * width
            row = self._memory[start : start + width]
        if width > size:
            # Ids past the vocabulary are never allowed. Such a row is not kept, so that its end is
            # cleared before every mask.
            row[size:] = bytes(width - size)
            return row[:size]
        self[as_index(index)] = row
        return row
