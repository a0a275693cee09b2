"""Neither server has a public interface for all that a plugin does, so it wraps their internals.

A new release may remove a wrapped function, or stop calling it. The first is found when the hook is
set. The second is found at start-up, when trial requests must pass through every hook.
"""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from xtml_grammar.errors import SetupError

# The hooks of this process that no request has passed through yet.
unreached: set[str] = set()


def hook[Wrapper: Callable[..., Any]](
    target: str, *, on_trial: bool = True
) -> Callable[[Wrapper], Wrapper]:
    """Send calls of the function at this dotted path to a wrapper, with the original first.

    `on_trial` is false for a hook that the trial requests don't reach in the front end's process.
    """

    def install(wrapper: Wrapper) -> Wrapper:
        path, _, name = target.rpartition(".")
        with naming_what_moved(target):
            owner = pkgutil.resolve_name(path)
            found = inspect.getattr_static(owner, name)
        binding = type(found) if isinstance(found, classmethod | staticmethod) else None
        original = found.__func__ if binding else found

        @wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            unreached.discard(target)
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, binding(wrapped) if binding else wrapped)
        if inspect.ismodule(owner):
            _replace_imported(name, original, wrapped)
        if on_trial:
            unreached.add(target)
        return wrapper

    return install


def _replace_imported(name: str, original: Any, wrapped: Any) -> None:
    """Other modules may have imported a function by name before it was wrapped."""
    for module in list(sys.modules.values()):
        if inspect.ismodule(module) and vars(module).get(name) is original:
            setattr(module, name, wrapped)


@contextmanager
def naming_what_moved(needed: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, KeyError) as error:
        reason = f"the plugin needs what this version of the server has moved ({error!r})"
        raise SetupError(needed, reason) from error
