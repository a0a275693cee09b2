"""The rules that compile options add to a schema: declared keys only, and keys in schema order.

Both depend on all the schemas that apply to an object together. Under `{"allOf": [A, B]}`, a key is
declared if A or B names it. Under `{"anyOf": [A, B]}` there is a reading for each branch that the
value fits, and one good reading is enough, since a grammar could have taken that branch.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from xtml_grammar.limits import MAX_VIOLATIONS
from xtml_grammar.schema.declared import declared_keys
from xtml_grammar.schema.document import Schema
from xtml_grammar.validator.evaluation import Evaluation, Fault

Schemas = tuple[Schema, ...]
_SPEAKS_OF_OTHER_KEYS = frozenset({"additionalProperties", "unevaluatedProperties"})


class KeyRules:
    def __init__(self, evaluation: Evaluation, closes_objects: bool, keeps_order: bool) -> None:
        self._evaluation = evaluation
        self._closes_objects = closes_objects
        self._keeps_order = keeps_order
        self._declared: dict[Schema, tuple[frozenset[str], tuple[Any, ...]]] = {}
        self._failed: dict[tuple[Schemas, int], list[Fault]] = {}

    def faults(self, schemas: Schemas, value: Any, is_call: bool = False) -> list[Fault]:
        """With `is_call`, the value is a call's arguments: empty `properties` then allow no key."""
        if not (schemas and value and isinstance(value, dict | list)):
            return []
        if (schemas, id(value)) in self._failed:
            return self._failed[schemas, id(value)]
        fewest: list[Fault] = []
        for reading in self._readings(schemas, value):
            found = list(islice(self._faults(reading, value, is_call), MAX_VIOLATIONS))
            if not found:
                return []
            fewest = min(fewest or found, found, key=len)
        self._failed[schemas, id(value)] = fewest
        return fewest

    def _readings(self, schemas: Schemas, value: Any) -> Iterator[Schemas]:
        """Each way to choose one fitting branch of every union, with all that then applies."""
        evaluation = self._evaluation
        # Each entry: the schemas taken so far, and the choices still to make.
        stack: list[tuple[Schemas, list[Schemas]]] = [((), [(schema,) for schema in schemas])]
        while stack:
            taken, choices = stack.pop()
            evaluation.budget.spend(3 + (len(taken) + len(choices)) // 8)
            if not choices:
                yield taken
                continue
            for schema in reversed(choices[0]):
                if schema in taken:
                    stack.append((taken, choices[1:]))
                    continue
                more: list[Schemas] = [(p,) for p in evaluation.parts(schema, value) if p]
                for keyword in ("anyOf", "oneOf"):
                    branches = schema.keywords.get(keyword, ())
                    if fitting := tuple(b for b in branches if evaluation.fits(b, value)):
                        more.append(fitting)
                stack.append(((*taken, schema), more + choices[1:]))

    def _faults(self, reading: Schemas, value: Any, is_call: bool) -> Iterator[Fault]:
        evaluation = self._evaluation
        evaluation.budget.spend(len(reading) * (1 + len(value) // 2))
        if any("const" in schema.keywords or "enum" in schema.keywords for schema in reading):
            return
        if isinstance(value, dict) and self._closes_objects:
            yield from self._undeclared(reading, value, is_call)
        if isinstance(value, dict) and self._keeps_order:
            yield from self._out_of_order(reading, value)
        inner: dict[Any, list[Schema]] = {}
        children_of = evaluation.members if isinstance(value, dict) else evaluation.items
        for schema in reading:
            for key, child in children_of(schema, value):
                if child and isinstance(value[key], dict | list):
                    inner.setdefault(key, []).append(child)
        containing = [s.keywords["contains"] for s in reading if "contains" in s.keywords]
        for key, children in inner.items():
            found = self.faults(tuple(children), value[key])
            if found and containing and isinstance(value, list):
                children += (part for part in containing if evaluation.fits(part, value[key]))
                found = self.faults(tuple(children), value[key])
            yield from (fault.under(key) for fault in found)

    def _undeclared(
        self, reading: Schemas, value: dict[str, Any], is_call: bool
    ) -> Iterator[Fault]:
        owns = [schema.keywords for schema in reading]
        is_closed = any(own.get("properties") or (is_call and "properties" in own) for own in owns)
        if not is_closed or any(_SPEAKS_OF_OTHER_KEYS & own.keys() for own in owns):
            return
        declared = [self._declared_by(schema) for schema in reading]
        patterns = [pattern for _, own_patterns in declared for pattern in own_patterns]
        for key in value:
            if not any(key in names for names, _ in declared) and all(
                self._evaluation.matches("pattern", pattern, key) is False for pattern in patterns
            ):
                yield Fault("undeclared_key", "", None, None, (key,))

    def _declared_by(self, schema: Schema) -> tuple[frozenset[str], tuple[Any, ...]]:
        if schema not in self._declared:
            found, schemas_read = declared_keys(schema)
            self._evaluation.budget.spend(5 * schemas_read + len(found.names) // 4)
            patterns = (*found.name_patterns, *schema.keywords.get("patternProperties", ()))
            self._declared[schema] = frozenset(found.names), patterns
        return self._declared[schema]

    def _out_of_order(self, reading: Schemas, value: dict[str, Any]) -> Iterator[Fault]:
        names = [name for schema in reading for name in schema.keywords.get("properties", ())]
        self._evaluation.budget.spend(len(names) // 4)
        place = {name: index for index, name in enumerate(dict.fromkeys(names))}
        for earlier, later in pairwise(key for key in value if key in place):
            if place[earlier] > place[later]:
                yield Fault("wrong_key_order", "", earlier, None, (later,))
                return
