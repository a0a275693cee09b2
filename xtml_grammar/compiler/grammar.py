"""`compile_request`, and the grammar that it returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from xtml_grammar import limits
from xtml_grammar.caching import WeightedCache
from xtml_grammar.collector import collector_paused
from xtml_grammar.compiler.options import Options, OptionValues
from xtml_grammar.compiler.turn import CompiledTurn, compile_turn
from xtml_grammar.definition import Format
from xtml_grammar.errors import RequestError, SetupError
from xtml_grammar.relaxation import ADMITS, Relaxation, place
from xtml_grammar.request import SCHEMA_FIELD, read_request
from xtml_grammar.target import Artifact, Context, Emitter, emitter

if TYPE_CHECKING:
    from xtml_grammar.tokenizer import Tokenizer


class Grammar:
    """The turns that one request allows. It never changes, and threads can share it."""

    def __init__(self, turn: CompiledTurn, context: Context, options: Options) -> None:
        self.root = turn.root
        self.context = context
        self.options = options
        self.schemas = turn.schemas
        self._notes = turn.notes
        self._artifacts: dict[Emitter, Artifact] = {}
        self._relaxations: dict[Emitter, tuple[Relaxation, ...]] = {}

    def emit(self, target: str | Emitter) -> str:
        """The grammar as "structural_tag" or "ebnf" (xgrammar), "lark", "gbnf" or "regex"."""
        if self.options.exact:
            self._refuse_inexact(self.relaxations_for(target))
        return self._artifact(target).text

    @property
    def relaxations(self) -> list[Relaxation]:
        """Where the grammar departs from the request on xgrammar."""
        return self.relaxations_for("structural_tag")

    def relaxations_for(self, target: str | Emitter) -> list[Relaxation]:
        emit = emitter(target) if isinstance(target, str) else target
        if emit not in self._relaxations:
            self._relaxations[emit] = self._place(self._artifact(emit))
        return list(self._relaxations[emit])

    def _artifact(self, target: str | Emitter) -> Artifact:
        emit = emitter(target) if isinstance(target, str) else target
        if emit not in self._artifacts:
            try:
                with collector_paused():
                    artifact = emit(self.root, self.context)
            except (limits.TooComplex, RecursionError):
                artifact = None
            if artifact is None or len(artifact.text) > limits.MAX_ARTIFACT_BYTES:
                field = "tools" if any(tool for tool, _ in self.schemas) else SCHEMA_FIELD
                raise RequestError(field, "the grammar would be too large for this target")
            self._artifacts[emit] = artifact
        return self._artifacts[emit]

    def _place(self, artifact: Artifact) -> tuple[Relaxation, ...]:
        found = list(self._notes)
        unplaced = dict(artifact.losses)
        for tool, schema in self.schemas:
            notes = list(schema.notes)
            for node, sites in schema.sites.items():
                unplaced.pop(node, None)
                for loss in artifact.losses.get(node, ()):
                    notes += (note for site in sites for note in place(loss, *site))
            found += (note._replace(tool=tool) for note in notes)
        found += (n for losses in unplaced.values() for loss in losses for n in place(loss, "", ()))
        return tuple(dict.fromkeys(found))

    @staticmethod
    def _refuse_inexact(relaxations: list[Relaxation]) -> None:
        for relaxation in relaxations:
            if relaxation.effect == ADMITS:
                field = SCHEMA_FIELD if relaxation.tool is None else "tools"
                raise RequestError(field, f"can't be enforced exactly: {relaxation}")

    def __repr__(self) -> str:
        return f"<Grammar of {len(self.schemas)} schemas>"

    def _repr_html_(self) -> str:
        from xtml_grammar.display.grammar import grammar_html

        return grammar_html(self)


_grammars: WeightedCache[tuple[Grammar, int]] = WeightedCache(4_000_000, lambda entry: entry[1])


@collector_paused()
def compile_request(
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    format: Format | None = None,
    target: str | Emitter = "structural_tag",
    **options: Unpack[OptionValues],
) -> Grammar:
    """Compile a chat request: a dict, a server's request object, or a bare list of tools.

    With a tokenizer, tags become its ids, which engines compile faster. Without one, markers get
    the profile's ids. `target` is where `exact=True` is checked at once; `emit` checks the others.
    """
    chosen = Options.read(options)
    checked = read_request(request, format)
    if tokenizer is not None:
        if not hasattr(tokenizer, "marker_ids"):
            raise SetupError("tokenizer", "must be a Tokenizer; see Tokenizer.from_huggingface")
        tokenizer.marker_ids(checked.format)
    context = Context(checked.format, tokenizer, chosen.spelled_markers)

    def build() -> tuple[Grammar, int]:
        turn = compile_turn(checked, chosen, tokenizer is not None)
        weight = 10_000 + sum(schema.steps for _, schema in turn.schemas)
        weight += sum(len(tools.declarations) for tools in checked.tool_lists.values())
        weight += len(checked.prefill.text) if checked.prefill else 0
        return Grammar(turn, context, chosen), weight

    choice = (checked.tool_choice, checked.named_tool, checked.parallel)
    start = (checked.effort is None, checked.prefill)
    key = (context, chosen, choice, start, checked.answer, *checked.tool_lists.values())
    grammar = _grammars.get(key, build)[0]
    if chosen.exact:
        grammar.emit(target)
    return grammar
