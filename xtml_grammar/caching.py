"""The library's caches. Each is bounded and thread-safe, and `clear_caches` empties them all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import Any, Concatenate, Protocol, cast
from weakref import WeakSet

import cachetools

_cached_functions: WeakSet[Any] = WeakSet()
_registry_lock = threading.Lock()


class Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function: ...


def clear_caches() -> None:
    """Forget all that was cached. Grammars and matchers that are in use keep working."""
    with _registry_lock:
        functions = list(_cached_functions)
    for function in functions:
        function.cache_clear()


def _registered[Function: Callable[..., Any]](function: Function) -> Function:
    with _registry_lock:
        _cached_functions.add(function)
    return function


def bounded(entries: int) -> Decorator:
    """Keep the latest results, where all are about equally small."""

    def decorate[Function: Callable[..., Any]](function: Function) -> Function:
        return cast(Function, _registered(lru_cache(entries)(function)))

    return decorate


def weighted(
    capacity: int, weigh: Callable[[Any], int], key: Callable[..., Hashable] | None = None
) -> Decorator:
    """Keep the latest results up to a total weight, where a request decides how large one is.

    The function runs outside the lock, so one slow request does not hold up the others.
    """

    def decorate[Function: Callable[..., Any]](function: Function) -> Function:
        cache: cachetools.LRUCache[Hashable, Any] = cachetools.LRUCache(capacity, weigh)
        cached = cachetools.cached(cache, key or _arguments, threading.Lock())
        return cast(Function, _registered(cached(function)))

    return decorate


def _arguments(*arguments: Hashable) -> Hashable:
    return arguments


def owned[Owner, **Parameters, Value](
    cache: Callable[[Callable[..., Any]], Callable[..., Any]],
) -> Callable[
    [Callable[Concatenate[Owner, Parameters], Value]],
    Callable[Concatenate[Owner, Parameters], Value],
]:
    """Give each first argument a `cache` of its own, which is freed with it.

    Use it for whatever is derived from a tokenizer: a shared cache would keep the whole vocabulary
    alive after its user has discarded it. For example, `@owned(bounded(4))`.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        slot = f"cache of {function.__module__}.{function.__qualname__}"

        @wraps(function)
        def call(owner: Any, *arguments: Any) -> Any:
            cached = owner.__dict__.get(slot)
            if cached is None:
                cached = owner.__dict__.setdefault(slot, cache(function))
            return cached(owner, *arguments)

        return call

    return decorate
