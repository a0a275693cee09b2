"""The tags of a format, as IR nodes."""

from __future__ import annotations

from xtml_grammar import charset, ir
from xtml_grammar.caching import bounded
from xtml_grammar.format.definition import Element, Format
from xtml_grammar.regular.classes import PYTHON_SPACE

# The characters that `str.isspace` knows, which is what the validator asks.
SPACES = PYTHON_SPACE
_BLANK = ir.repeat(ir.Chars(SPACES))
_NOT_BLANK = ir.sequence(_BLANK, ir.Chars(charset.invert(SPACES)), ir.ANY_TEXT)
# Every free response is one of these two, so a backend may have a quick way for each.
BLANK_TEXT = ir.Text(_BLANK, 0, None, ir.Encoding.RAW)
SOME_TEXT = ir.Text(_NOT_BLANK, 0, None, ir.Encoding.RAW)


class Envelope:
    def __init__(self, format: Format) -> None:
        self.format = format
        self.open, self.close, self.sep, _ = map(ir.Control, format.markers)
        self.any_index = ir.lexeme(format.index.language)
        before_tool, before_index, after_index = self._around_holes(format.call)
        self.call_start = ir.rule("call_start", before_tool)
        self._around_index = before_index, after_index
        self.after_tool = ir.rule("after_tool", self.index(self.any_index))
        self.call_end = self.end_tag(format.call)
        before_key, before_type, after_type = self._around_holes(format.argument)
        self.argument_start = ir.rule("argument_start", before_key)
        self.before_type = ir.rule("type_is", before_type)
        self.types = {
            kind: ir.rule(f"type_{kind}", ir.sequence(ir.Segment(format.escape(name)), after_type))
            for kind, name in format.type_names.items()
        }
        self.argument_end = self.end_tag(format.argument)

    def index(self, number: ir.Node) -> ir.Node:
        """The rest of a call's start tag, after the tool's name."""
        return ir.sequence(self._around_index[0], number, self._around_index[1])

    def start_tag(self, element: Element) -> ir.Node:
        return self._around_holes(element)[0]

    def end_tag(self, element: Element) -> ir.Node:
        name = ir.Segment(self.format.end_name(element))
        return ir.rule("end_tag", ir.sequence(self.close, name, self.sep))

    def spells_marker(self, text: str) -> bool:
        return self.format.marker_pattern.search(text) is not None

    def _around_holes(self, element: Element) -> list[ir.Node]:
        pieces: list[list[ir.Node]] = [[self.open]]
        for text, hole in self.format.head(element):
            if hole:
                pieces.append([])
            else:
                pieces[-1].append(ir.Segment(text))
        pieces[-1].append(self.sep)
        return [ir.sequence(*piece) for piece in pieces]


envelope_of = bounded(16)(Envelope)
