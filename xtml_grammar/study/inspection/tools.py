"""`inspect_tools`: compiles the tools for each engine, and gathers what it relaxes.

An engine is asked about all the tools together, since it may relax more in a large request. If it
refuses them, it is asked about each tool alone, so that one tool can't hide the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xtml_grammar import ir
from xtml_grammar.backends import registry, staged
from xtml_grammar.compiler.tools import compile_arguments
from xtml_grammar.errors import RequestError, SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import compile_request
from xtml_grammar.options import Options
from xtml_grammar.relaxation import ADMITS, BLOCKS, Code, Effect, Relaxation
from xtml_grammar.request import Request, read_request
from xtml_grammar.request.contract import Contract
from xtml_grammar.study.inspection.advice import advice_on
from xtml_grammar.study.inspection.costs import tool_costs
from xtml_grammar.study.inspection.report import Inspection, Note, Place, ToolReport
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

ENGINES = (registry.STAGED, *registry.ENGINES)
_NOT_STRICT = "is false, so any arguments are allowed"
_REFUSED_ALONE = "the engine refuses it, even alone"
_REFUSED_TOGETHER = "the engine takes each tool alone, but refuses them together"


def inspect_tools(
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    engines: Sequence[str] | None = None,
    format: Format | None = None,
    **options: Any,
) -> Inspection:
    """Inspect all the tools that a request or a list declares, whatever its `tool_choice`.

    By default the staged matcher is asked; any other of `engines` is asked about a whole grammar.
    Without a tokenizer, costs are estimates. The options are those of `compile_request`.
    """
    chosen, checked = Options.read(options), read_request(request, format)
    if chosen.exact:
        raise SetupError("exact", "would stop at the first note; read the notes' effects instead")
    if not (checked.tools or checked.server_tools or checked.answer):
        raise RequestError("tools", "there are none to inspect")
    tokenizer = None if tokenizer is None else read_tokenizer(tokenizer, checked.format)
    declared = replace(checked, tool_choice="auto", named_tool=None, allowed_tools=None)
    contract = Contract(declared, chosen, tokenizer is not None)
    faults = {name: _fault(contract, name) for name in checked.tools}
    usable = tuple(name for name, fault in faults.items() if not fault)
    loose = [name for name in usable if chosen.strict is None and not checked.tools[name].strict]
    unchecked = [
        Relaxation(name, "", "strict", _NOT_STRICT, ADMITS, "not_strict") for name in loose
    ]
    asked, skipped = _read_engines(engines)
    together, found = replace(declared, allowed_tools=usable), {}
    for engine in asked:
        relaxations = partial(_relaxations, engine, tokenizer, options)
        found[engine] = [*unchecked, *_together_or_alone(relaxations, together)]
    inexact = {e: {r.tool for r in found[e] if _leaves_inexact(r)} for e in asked}
    costs, total = tool_costs(checked, tokenizer)
    tools = [
        ToolReport(name, costs[name], fault, tuple(e for e in asked if name in inexact[e]))
        for name, fault in faults.items()
    ]
    tools.sort(key=lambda tool: -tool.tokens)
    return Inspection(tools, total, tokenizer is None, _notes(found), asked, skipped)


def _leaves_inexact(relaxation: Relaxation) -> bool:
    if relaxation.keyword == "undeclared_keys":
        return False  # a key that repeats is no fault against the schema
    return relaxation.effect == ADMITS or relaxation.code == "refused_alone"


def _read_engines(engines: Sequence[str] | None) -> tuple[tuple[str, ...], dict[str, str]]:
    """The engines to ask, and the reason if the staged matcher can't be among them."""
    if engines is None:
        try:
            registry.engine_classes(None)
        except SetupError as error:
            # A whole grammar can be written with no engine installed.
            return tuple(registry.ENGINES), {registry.STAGED: f"{error.field}: {error.reason}"}
        return (registry.STAGED,), {}
    names = (engines,) if isinstance(engines, str) else engines
    if not isinstance(names, list | tuple) or not names or any(n not in ENGINES for n in names):
        raise SetupError("engines", f"must be among {', '.join(ENGINES)}; not {brief(engines)}")
    return tuple(name for name in ENGINES if name in names), {}


def _fault(contract: Contract, name: str) -> str | None:
    """Why the tool can't be called."""
    if name not in contract.tools:
        return "its name spells a marker"
    try:
        compiled = compile_arguments(contract, contract.tools[name])
    except RequestError as error:
        return f"a request that offers it is refused: {error.field}: {error.reason}"
    is_callable = compiled.lowered.node is not ir.NOTHING
    return None if is_callable else f"no arguments fit its schema: {compiled.why}"


def _relaxations(
    engine: str, tokenizer: Tokenizer | None, options: dict[str, Any], request: Request
) -> list[Relaxation]:
    if engine != registry.STAGED:
        grammar = compile_request(request, tokenizer=tokenizer, **options)
        return registry.engine_class(engine).relaxations(grammar)
    tokenizer = tokenizer or Tokenizer.builtin(request.format)
    return staged.matcher(request, tokenizer, **options).relaxations


def _together_or_alone(
    relaxations: Callable[[Request], list[Relaxation]], request: Request
) -> Iterator[Relaxation]:
    try:
        yield from relaxations(request)
        return
    except RequestError as error:
        refusal = error.reason
    parts: dict[str | None, Request] = {
        name: replace(request, allowed_tools=(name,), answer=None)
        for name in request.allowed_tools or ()
    }
    if request.answer:
        parts[None] = replace(request, allowed_tools=())
    is_explained = False
    for name, part in parts.items():
        try:
            yield from relaxations(part)
        except RequestError as error:
            yield Relaxation(
                name, "", "parameters", f"{_REFUSED_ALONE}: {error.reason}", BLOCKS, "refused_alone"
            )
            is_explained = True
    if not is_explained:
        yield Relaxation(
            None, "", "tools", f"{_REFUSED_TOGETHER}: {refusal}", BLOCKS, "refused_together"
        )


def _notes(found: dict[str, list[Relaxation]]) -> list[Note]:
    """One note for each reason, however many places and engines it concerns."""
    engines_at: dict[Relaxation, dict[str, None]] = {}
    for engine, relaxations in found.items():
        for relaxation in relaxations:
            engines_at.setdefault(relaxation, {})[engine] = None
    places: dict[tuple[str, Effect, str, Code], list[Place]] = {}
    for (tool, pointer, keyword, reason, effect, code), engines in engines_at.items():
        place = Place(tool, pointer, keyword, tuple(engines))
        places.setdefault((reason, effect, advice_on(code, keyword), code), []).append(place)
    notes = [
        Note(reason, effect, advice, tuple(sorted(listed, key=lambda at: -len(at.engines))), code)
        for (reason, effect, advice, code), listed in places.items()
    ]
    return sorted(notes, key=lambda n: (n.effect != ADMITS, -len(n.engines), len(n.places)))
