"""Gives the rows of a caller's torch or numpy bitmask as plain memory, without importing either."""

from __future__ import annotations

from operator import index as as_index
from typing import Any

from xtml_grammar.errors import SetupError

_SHAPE = "must be a torch or numpy array of int32 on the CPU, whose rows are contiguous"


class Rows(dict[int, memoryview]):
    """The first `size` bytes of each row. Looking one up takes microseconds, so it is kept."""

    def __init__(self, bitmask: Any, size: int) -> None:
        self.bitmask = bitmask
        self._size = size

    def __missing__(self, index: int) -> memoryview:
        row = self._row(as_index(index))
        if len(row) < self._size:
            reason = f"has {len(row) // 4:,} words a row; the vocabulary needs {self._size // 4:,}"
            raise SetupError("bitmask", reason)
        if len(row) > self._size:
            # Ids past the vocabulary are never allowed. Such a row is not kept, so that its end is
            # cleared before every mask.
            row[self._size :] = bytes(len(row) - self._size)
            return row[: self._size]
        self[index] = row
        return row

    def _row(self, index: int) -> memoryview:
        try:
            array = self.bitmask.numpy() if hasattr(self.bitmask, "numpy") else self.bitmask
            rows = [array] if memoryview(array).ndim == 1 else array
            if not 0 <= index < len(rows):
                raise SetupError("index", f"must be one of the bitmask's {len(rows):,} rows")
            view = memoryview(rows[index])
            if (
                view.ndim == 1
                and view.format in "iIlL"
                and view.itemsize == 4
                and not view.readonly
            ):
                return view.cast("B")
        except (AttributeError, RuntimeError, TypeError) as error:
            raise SetupError("bitmask", f"{_SHAPE} ({error})") from None
        raise SetupError("bitmask", _SHAPE)
