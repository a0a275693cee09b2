"""vLLM has no registry for most of what the plugin adds, so it wraps methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Calls of `owner.name` now go to `wrapper`, with the original as their first argument."""
    found = inspect.getattr_static(owner, name)
    binding = type(found) if isinstance(found, classmethod | staticmethod) else None
    original = found.__func__ if binding else found

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, binding(wrapped) if binding else wrapped)
