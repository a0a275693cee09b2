"""What all matchers share that have one tokenizer, format, choice of engine and size of mask."""

from __future__ import annotations

from array import array
from itertools import batched
from typing import NamedTuple

from xtml_grammar import ir
from xtml_grammar.compiler.layout import CompiledTurn, lay_out_turn
from xtml_grammar.compiler.schemas import CompiledSchema
from xtml_grammar.compiler.target import Context
from xtml_grammar.errors import RequestError
from xtml_grammar.format.definition import CONTENT, Format
from xtml_grammar.request.contract import Plan
from xtml_grammar.tokenizer import Tokenizer

from ..registry import engine_classes
from .bitmasks import Rows
from .json.vetoes import Vetoes
from .leaves.catalog import Leaves
from .positions import ENDED, Graph, Position
from .states import States
from .tags import Tags
from .vocabulary import Vocabulary

# The nodes and sites of a compiled schema, for each byte of its text.
_BYTES_PER_BYTE = 30
# A thousand bytes take about a millisecond. Beyond this, the work is done before the first step.
LARGE_SCHEMA_BYTES = 16_000


class Layout(NamedTuple):
    compiled: CompiledTurn
    start: Position


class Program:
    def __init__(
        self, tokenizer: Tokenizer, format: Format, engine: str, size: int, spelled: bool
    ) -> None:
        engines = [kind(tokenizer, format, size) for kind in engine_classes(engine)]
        self.stop_id = tokenizer.marker_ids(format)[-1]
        self.vocabulary = vocabulary = Vocabulary(tokenizer, size)
        self.graph = Graph(vocabulary)
        self.vetoes = Vetoes(self.graph, format.quote)
        self.tags = Tags(Leaves(Context(format, tokenizer, spelled), vocabulary, engines))
        # The bitmask that was filled last.
        self.rows = Rows(array("i", vocabulary.nothing), vocabulary.mask_bytes)
        self._layouts: dict[tuple[Plan, bool], Layout] = {}
        self._schemas: dict[ir.Node, States] = {}

    def layout(self, plan: Plan, has_tools: bool) -> Layout:
        found = self._layouts.get((plan, has_tools))
        if found is None:
            compiled = lay_out_turn(plan, ir.Callee if has_tools else None, lowered=False)
            whole = ir.sequence(compiled.root, ir.Control(plan.format.markers.end))
            start = self.graph.stack(self.tags.states(whole), ENDED)
            size = 5000 + len(plan.prefill.text if plan.prefill else "")
            if plan.answer:
                size += _BYTES_PER_BYTE * (len(plan.answer.schema) + len(plan.written(CONTENT)))
                if len(plan.answer.schema) > LARGE_SCHEMA_BYTES:
                    self.prepare(compiled.schemas[0][1])
                start = self._after(start, plan.written(CONTENT), plan.answer.field)
            found = Layout(compiled, start)
            self.vocabulary.memory.keep(self._layouts, (plan, has_tools), found, size)
        return found

    def _after(self, position: Position, written: str, field: str) -> Position:
        """A continued answer is the same walk, over the text that stands already."""
        for piece in batched(written.encode(errors="surrogatepass"), 64):
            after = self.vetoes.advance(position, bytes(piece), None)
            if after is None:
                reason = "no answer that fits begins with the continued message's content"
                raise RequestError(field, reason)
            position = after
        return position

    def prepare(self, compiled: CompiledSchema) -> None:
        if compiled.value not in self._schemas and compiled.value is not ir.NOTHING:
            self.schema_states(compiled)
            self.tags.translate_all(compiled.value)

    def schema_states(self, compiled: CompiledSchema) -> States:
        found = self._schemas.get(compiled.value)
        if found is None:
            size = 5000 + _BYTES_PER_BYTE * len(compiled.source)
            states = self.tags.states(compiled.value)
            found = self.vocabulary.memory.keep(self._schemas, compiled.value, states, size)
        return found
