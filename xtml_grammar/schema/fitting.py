"""The shapes of the values that fit a schema.

It starts with one shape for each allowed type, and lets each applicator narrow that union. For
example, `{"type": "integer", "anyOf": [{"maximum": 0}, {"minimum": 9}]}` starts as all integers,
and `anyOf` splits them into two ranges.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from xtml_grammar import limits
from xtml_grammar.errors import brief
from xtml_grammar.relaxation import BLOCKS, Relaxation
from xtml_grammar.schema.algebra import TooManyAlternatives
from xtml_grammar.schema.claims import TOO_MANY, unenforced
from xtml_grammar.schema.declared import declared_keys
from xtml_grammar.schema.document import IN_PLACE
from xtml_grammar.schema.enumerations import enumerations, listed_shapes
from xtml_grammar.schema.idioms import omits_null
from xtml_grammar.schema.keywords import Keywords
from xtml_grammar.schema.one_of import exactly_one
from xtml_grammar.schema.shapes import EVERYTHING, NONE, Form, Object, Shape, Shapes

# The keywords that apply further schemas to only some of the values.
CONDITIONAL = frozenset({*IN_PLACE, "dependentRequired"} - {"$ref", "allOf"})
_NARROWING = frozenset({*IN_PLACE, "dependentRequired", "const", "enum"})
_NOT_OBJECTS = tuple(shape for shape in EVERYTHING if not isinstance(shape, Object))


class Fitting(Keywords):
    def read(self) -> Form:
        shapes = self.typed_shapes()
        last = "type"
        for keyword, narrow in () if _NARROWING.isdisjoint(self.own) else self.applicators():
            if not shapes:
                break
            last = keyword
            try:
                shapes = narrow(shapes)
            except TooManyAlternatives:
                self.relax(keyword, TOO_MANY)
                if keyword in ("$ref", "if", "dependentSchemas", "dependentRequired"):
                    self.notes += unenforced(self.schema, TOO_MANY)
        if shapes:
            return self.form(shapes)
        others = ", ".join(keyword for keyword in self.own if keyword != last)
        beside = f" together with {others}" if others else ""
        return self.form((), f"nothing fits `{last}`{beside} at {brief(self.schema.pointer)}")

    def applicators(self) -> Iterator[tuple[str, Callable[[Shapes], Shapes]]]:
        """Each narrows a union of shapes. The most selective come first."""
        own = self.own

        def within(allowed: Shapes) -> Callable[[Shapes], Shapes]:
            return lambda shapes: self.cross(shapes, allowed)

        if omits_null(self.schema) and not self.blame:
            reason = "does not list null, so the null that `type` names is not admitted"
            note = Relaxation(None, self.schema.pointer, "enum", reason, BLOCKS, "unsatisfiable")
            self.notes.append(note)
        for keyword, values in enumerations(self.schema):
            yield keyword, within(listed_shapes(self, keyword, values))
        if "$ref" in own:
            yield "$ref", within(self.shapes(own["$ref"]))
        for part in own.get("allOf", ()):
            yield "allOf", within(self.shapes(part))
        if not CONDITIONAL.isdisjoint(own):
            declared, schemas_read = declared_keys(self.schema)
            self.normalizer.budget.spend(5 * schemas_read)
            if declared.names or declared.name_patterns:
                yield "properties", within((*_NOT_OBJECTS, declared))
        if "anyOf" in own:
            yield "anyOf", within(tuple(s for part in own["anyOf"] for s in self.shapes(part)))
        if "oneOf" in own:
            yield "oneOf", partial(exactly_one, self)
        if "not" in own:
            yield "not", partial(self.exclude, own["not"], self.blaming("not"))
        if "if" in own and ("then" in own or "else" in own):
            yield "if", self.conditional
        for key, needed in own.get("dependentRequired", {}).items():
            has_needed = Object(required=tuple(needed))
            yield "dependentRequired", within(self.if_present(key, (has_needed,)))
        for key, part in own.get("dependentSchemas", {}).items():
            yield "dependentSchemas", within(self.if_present(key, self.shapes(part)))

    def if_present(self, key: str, consequence: Shapes) -> Shapes:
        present = self.cross((Object(required=(key,)),), consequence)
        return (*_NOT_OBJECTS, Object(fields=((key, NONE),)), *present)

    def conditional(self, shapes: Shapes) -> Shapes:
        blame = self.blaming("if", "then", "else")
        sides = {
            "then": self.cross(shapes, self.shapes(self.own["if"], False, blame)),
            "else": self.exclude(self.own["if"], blame, shapes),
        }
        result: list[Shape] = []
        for keyword, side in sides.items():
            result += (
                self.cross(side, self.shapes(self.own[keyword])) if keyword in self.own else side
            )
        if len(result) > max(limits.MAX_ALTERNATIVES, 2 * len(shapes)):
            raise TooManyAlternatives
        return tuple(dict.fromkeys(result))
