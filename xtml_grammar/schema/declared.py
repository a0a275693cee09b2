"""Finds the keys that an object's applicators name, which count as declared.

In `{"properties": {"a": {}}, "anyOf": [{"required": ["b"]}, {"required": ["c"]}]}`, all of `a`, `b`
and `c` are declared, whichever branch a value takes.
"""

from __future__ import annotations

import contextlib

from xtml_grammar import ir
from xtml_grammar.regular.pattern import PatternError, search_language
from xtml_grammar.schema.document import FALSE, IN_PLACE, Schema
from xtml_grammar.schema.shapes import Object

_UNIONS = ("anyOf", "oneOf")
_OTHERS = tuple(keyword for keyword in IN_PLACE if keyword not in _UNIONS)


def declared_keys(root: Schema) -> tuple[Object, int]:
    """An object shape that only declares those keys, and the number of schemas that were read."""
    names: dict[str, None] = {}
    patterns: dict[ir.Node, None] = {}
    schemas, seen = [root], {root}
    for schema in schemas:
        own = schema.keywords
        for keyword in ("properties", "required", "dependentSchemas", "dependentRequired"):
            names.update(dict.fromkeys(own.get(keyword, ())))
        for needed in own.get("dependentRequired", {}).values():
            names.update(dict.fromkeys(needed))
        for source in own.get("patternProperties", ()):
            with contextlib.suppress(PatternError):  # listed where the keyword is read
                patterns[search_language(source)] = None
        branches = [b for b in schema.children(_UNIONS) if not _keeps_to_itself(b)]
        for child in (*schema.children(_OTHERS), *branches):
            if child not in seen:
                seen.add(child)
                schemas.append(child)
    return Object(names=tuple(names), name_patterns=tuple(patterns)), len(schemas)


def _keeps_to_itself(branch: Schema) -> bool:
    """A closed or tagged branch of a union lends no keys to the other branches."""
    for schema in branch.reachable(("$ref", "allOf")):
        if schema.keywords.get("additionalProperties") is FALSE:
            return True
        for member in schema.keywords.get("properties", {}).values():
            if "const" in member.keywords or len(member.keywords.get("enum", ())) == 1:
                return True
    return False
