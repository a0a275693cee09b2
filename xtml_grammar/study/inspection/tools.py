"""`inspect_tools`: compiles the tools for every engine, and gathers what each one relaxes.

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
from xtml_grammar.compiler.envelope import envelope_of
from xtml_grammar.compiler.schemas import settings_of
from xtml_grammar.compiler.tools import compile_tool
from xtml_grammar.errors import RequestError, SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import compile_request
from xtml_grammar.options import Options
from xtml_grammar.relaxation import ADMITS, BLOCKS, Effect, Relaxation
from xtml_grammar.request import Request, read_request
from xtml_grammar.study.inspection.advice import (
    NOT_STRICT,
    REFUSED_ALONE,
    REFUSED_TOGETHER,
    advice_on,
)
from xtml_grammar.study.inspection.costs import tool_costs
from xtml_grammar.study.inspection.report import Inspection, Note, Place, ToolReport
from xtml_grammar.tokenizer import Tokenizer, read_tokenizer

ENGINES = (registry.STAGED, *registry.ENGINES)


def inspect_tools(
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    engines: Sequence[str] | None = None,
    format: Format | None = None,
    **options: Any,
) -> Inspection:
    """Inspect all the tools that a request or a list declares, whatever its `tool_choice`.

    Without a tokenizer, costs are estimates. The options are those of `compile_request`.
    """
    chosen, checked = Options.read(options), read_request(request, format)
    if chosen.exact:
        raise SetupError("exact", "would stop at the first note; read the notes' effects instead")
    if not (checked.tools or checked.server_tools or checked.answer):
        raise RequestError("tools", "there are none to inspect")
    tokenizer = None if tokenizer is None else read_tokenizer(tokenizer, checked.format)
    faults = _faults(checked, chosen, chosen.spelled_markers and tokenizer is not None)
    usable = tuple(name for name, fault in faults.items() if not fault)
    together = replace(checked, tool_choice="auto", named_tool=None, allowed_tools=usable)
    loose = [name for name in usable if chosen.strict is None and not checked.tools[name].strict]
    unchecked = [Relaxation(name, "", "strict", NOT_STRICT, ADMITS, "not_strict") for name in loose]
    found, skipped = {}, {}
    for engine in _read_engines(engines):
        relaxations = partial(_relaxations, engine, tokenizer, options)
        try:
            found[engine] = [*unchecked, *_together_or_alone(relaxations, together)]
        except SetupError as error:
            # Only the staged matcher needs an engine installed.
            if engine != registry.STAGED or engines is not None:
                raise
            skipped[engine] = error.reason
    asked = tuple(found)
    inexact = {e: {r.tool for r in found[e] if _leaves_inexact(r)} for e in asked}
    costs, total = tool_costs(checked, tokenizer)
    tools = [
        ToolReport(name, costs[name], fault, tuple(e for e in asked if name in inexact[e]))
        for name, fault in faults.items()
    ]
    tools.sort(key=lambda tool: -tool.tokens)
    return Inspection(tools, total, tokenizer is None, _notes(found), asked, skipped)


def _leaves_inexact(relaxation: Relaxation) -> bool:
    return relaxation.effect == ADMITS or relaxation.reason.startswith(REFUSED_ALONE)


def _read_engines(engines: Sequence[str] | None) -> tuple[str, ...]:
    names = ENGINES if engines is None else (engines,) if isinstance(engines, str) else engines
    if not isinstance(names, list | tuple) or not names or any(n not in ENGINES for n in names):
        raise SetupError("engines", f"must be among {', '.join(ENGINES)}; not {brief(engines)}")
    return tuple(name for name in ENGINES if name in names)


def _faults(request: Request, options: Options, spelled: bool) -> dict[str, str | None]:
    """For each tool, why it can't be called."""
    envelope, settings = envelope_of(request.format), settings_of(request.format, options)
    faults: dict[str, str | None] = {}
    broken_references = {}
    for name, tool in request.tools.items():
        try:
            compiled = compile_tool(tool, options.strict, settings, envelope, spelled)
        except RequestError as error:
            faults[name] = f"a request that offers it is refused: {error.field}: {error.reason}"
            continue
        if envelope.spells_marker(name) and not spelled:
            faults[name] = "its name spells a marker"
        elif compiled.node is ir.NOTHING:
            faults[name] = f"no arguments fit its schema: {compiled.why}"
        else:
            faults[name], broken_references[name] = None, compiled.fault
    if all(broken_references.values()):
        refused = "a request is refused if all its tools have such a fault"
        faults |= {name: f"{fault}; {refused}" for name, fault in broken_references.items()}
    return faults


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
        for name in request.callable_tools
    }
    if request.answer:
        parts[None] = replace(request, allowed_tools=())
    is_explained = False
    for name, part in parts.items():
        try:
            yield from relaxations(part)
        except RequestError as error:
            yield Relaxation(
                name, "", "parameters", f"{REFUSED_ALONE}: {error.reason}", BLOCKS, "refused_alone"
            )
            is_explained = True
    if not is_explained:
        yield Relaxation(
            None, "", "tools", f"{REFUSED_TOGETHER}: {refusal}", BLOCKS, "refused_together"
        )


def _notes(found: dict[str, list[Relaxation]]) -> list[Note]:
    """One note for each reason, however many places and engines it concerns."""
    engines_at: dict[Relaxation, dict[str, None]] = {}
    for engine, relaxations in found.items():
        for relaxation in relaxations:
            engines_at.setdefault(relaxation, {})[engine] = None
    places: dict[tuple[str, Effect, str], list[Place]] = {}
    for (tool, pointer, keyword, reason, effect, _), engines in engines_at.items():
        place = Place(tool, pointer, keyword, tuple(engines))
        places.setdefault((reason, effect, advice_on(keyword, reason)), []).append(place)
    notes = [
        Note(*kind, tuple(sorted(listed, key=lambda place: -len(place.engines))))
        for kind, listed in places.items()
    ]
    return sorted(notes, key=lambda n: (n.effect != ADMITS, -len(n.engines), len(n.places)))
