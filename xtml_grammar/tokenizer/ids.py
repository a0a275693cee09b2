"""Reads token ids as callers hold them: ints, lists, and numpy or torch arrays and scalars."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Set
from typing import Any

from xtml_grammar.errors import SetupError, brief


def read_ids(ids: Any, field: str = "ids") -> list[int]:
    """One id or one sequence of ids, as a list of ints. `field` names the argument in errors."""
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    if type(ids) is int:
        return [ids]
    if type(ids) is list or not isinstance(ids, str | bytes | bytearray | Mapping | Set):
        try:
            return list(map(operator.index, ids))
        except TypeError:
            pass
    raise SetupError(field, f"must be one flat sequence of integer token ids, not {brief(ids)}")
