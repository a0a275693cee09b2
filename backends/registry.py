"""The engines and their targets. A new engine is a folder, and one line of `ENGINES`.

The folder's `emitter.py` has a function for each of its targets, and its `engine.py` names a
subclass of `Engine` as `ENGINE`. Neither is imported until it is used.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from xtml_grammar.errors import SetupError, brief, require

if TYPE_CHECKING:
    from xtml_grammar.compiler.target import Emitter

    from .engine import Engine


class Listing(NamedTuple):
    folder: str
    # The module that gives its masks. None if it runs in a process of its own.
    library: str | None
    targets: tuple[str, ...]


# In the order of preference. docs/benchmarks.md measures each on every kind of value.
ENGINES = {
    "llguidance": Listing("llguidance", "llguidance", ("lark",)),
    "xgrammar": Listing("xgrammar", "xgrammar", ("structural_tag", "ebnf")),
    "outlines": Listing("outlines", "outlines_core", ("regex",)),
    "llama.cpp": Listing("llamacpp", None, ("gbnf",)),
}
TARGETS = {target: listing for listing in ENGINES.values() for target in listing.targets}
# The default of `engine=`: no engine is named, so the staged matcher picks among those installed.
STAGED = "staged"
# What `engine=` takes, wherever masks are asked for.
ENGINE_CHOICES = (STAGED, *(name for name, listing in ENGINES.items() if listing.library))


def emitter_for(target: str | Emitter) -> Emitter:
    if callable(target):
        return target
    if not isinstance(target, str) or target not in TARGETS:
        raise SetupError("target", f"must be one of {', '.join(TARGETS)}; not {brief(target)}")
    found: Emitter = getattr(import_module(f"..{TARGETS[target].folder}.emitter", __name__), target)
    return found


def engine_class(name: str) -> type[Engine]:
    """The class of an engine, which can be imported even if its library is not installed."""
    found: type[Engine] = import_module(f"..{ENGINES[name].folder}.engine", __name__).ENGINE
    return found


def read_engine(engine: object) -> str:
    """Check an `engine=` argument, and that the engine which it names is installed."""
    if engine is None:
        return STAGED
    if not isinstance(engine, str) or engine not in ENGINE_CHOICES:
        choices = ", ".join(ENGINE_CHOICES)
        raise SetupError("engine", f"must be one of {choices}; not {brief(engine)}")
    if engine != STAGED:
        require(str(ENGINES[engine].library), engine)
    return engine


def engine_classes(engine: str | None) -> list[type[Engine]]:
    """The named engine, or else those installed. A later one takes what the first can't."""
    if (name := read_engine(engine)) != STAGED:
        return [engine_class(name)]
    installed = [
        engine_class(name)
        for name, listing in ENGINES.items()
        if listing.library and find_spec(listing.library)
    ]
    if not installed:
        raise SetupError("engine", "none is installed; install xtml-grammar[llguidance]")
    return [kind for kind in installed if not kind.is_last_resort] or installed
