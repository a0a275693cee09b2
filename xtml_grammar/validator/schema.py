"""Checks values against the same upgraded schema that the compiler reads.

Most schemas are small and plain, and most values are valid. jsonschema-rs confirms those at once.
Everything else goes to `Evaluation`, whose work is bounded, and which says what is wrong.
"""

from __future__ import annotations

import json
import reprlib
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from xtml_grammar import jsontext
from xtml_grammar.caching import weighted
from xtml_grammar.errors import brief
from xtml_grammar.limits import MAX_VIOLATIONS, Budget, TooComplex
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.schema.dialect import upgrade
from xtml_grammar.schema.document import TYPES, Schema
from xtml_grammar.validator.comparing import BOUNDS
from xtml_grammar.validator.evaluation import UNCHECKED, Evaluation, Fault
from xtml_grammar.validator.keys import KeyRules

_CACHE_BYTES = 96_000_000
# With its references written out, a plain schema is at most this large and this deep.
_PLAIN_SIZE, _PLAIN_DEPTH = 2000, 30
_LENGTHS = frozenset({*BOUNDS["string"], *BOUNDS["array"], *BOUNDS["object"]})
_RANGES = frozenset(BOUNDS["number"]) - {"multipleOf"}
_refuse_infinity = json.JSONEncoder(allow_nan=False, check_circular=False).encode
_abridged = reprlib.Repr(maxlevel=3, maxstring=80, maxlist=12)


class Violation(NamedTuple):
    code: str
    path: tuple[str | int, ...]
    message: str
    expected: str

    @property
    def pointer(self) -> str:
        return "".join(jsontext.pointer_to("", step) for step in self.path)


class SchemaChecker:
    def __init__(self, data: bytes, field: str) -> None:
        self._document = document = upgrade(data, field)
        # About the bytes that it holds. Patterns are not among them: they have their own cache.
        self.weight = min(3000 + 8 * len(data) + 1500 * document.size, _CACHE_BYTES)
        self._enums: dict[int, set[str]] = {}
        self._plain: Any = None
        self._negates = b'"oneOf"' in data or b'"not"' in data
        if not document.bare_integers:
            with suppress(TooComplex, ValueError):
                budget = Budget(min(_PLAIN_SIZE, len(data)))
                self._plain = jsonschema_rs.Draft202012Validator(_plain(document.root, budget, 0))
                self.weight += 1000 * max(budget.spent - document.size, 0)

    def violations(
        self,
        value: Any,
        budget: Budget,
        closes_objects: bool = False,
        keeps_order: bool = False,
        is_call: bool = False,
    ) -> list[Violation]:
        try:
            fits = self._plain is not None and self._plain.is_valid(value)
            if fits and self._negates:
                _refuse_infinity(value)
        except (ValueError, RecursionError):  # also half a surrogate pair, or very deep nesting
            fits = False
        if fits and not (closes_objects or keeps_order):
            return []
        root = self._document.root
        evaluation = Evaluation(budget, self._document.bare_integers, self._enums)
        faults: list[Fault] = []
        stopped = None
        try:
            # One by one, so that what was found is kept if the check has to stop.
            for fault in () if fits else islice(evaluation.faults(root, value), MAX_VIOLATIONS):
                faults.append(fault)
            if closes_objects or keeps_order:
                rules = KeyRules(evaluation, closes_objects, keeps_order)
                faults += rules.faults((root,), value, is_call)
        except TooComplex:
            stopped = "checking it is over the limit on work"
        except RecursionError:
            stopped = "it is nested too deeply to check"
        found = list(dict.fromkeys(map(_explain, faults[:MAX_VIOLATIONS])))
        if stopped and not found:
            return [Violation(UNCHECKED, (), stopped, "a simpler value or schema")]
        return found


@weighted(_CACHE_BYTES, lambda checker: checker.weight, lambda data, _: data)
def checker(data: bytes, field: str) -> SchemaChecker:
    return SchemaChecker(data, field)


def _explain(fault: Fault) -> Violation:
    code, keyword, argument, value, path = fault
    if code == "missing_required":
        return Violation(code, path, "it is missing", f"the key {brief(argument)}")
    if code == "undeclared_key":
        return Violation(code, path, "it is not allowed", "a declared key")
    if code == "wrong_key_order":
        return Violation(code, path, f"it follows {brief(argument)}", "the order of `properties`")
    if isinstance(argument, Relaxation):
        reason = argument.reason.removeprefix("is ignored: it ")
        return Violation(code, path, f"the schema's {keyword} {reason}", "a readable schema")
    if keyword == "type":
        wanted = f"type {' or '.join(map(repr, argument))}" if argument else "no value"
    elif argument is None or isinstance(argument, Schema | tuple):
        wanted = "const None" if keyword == "const" else f"a value that fits {keyword}"
    else:
        wanted = f"{keyword} {_show(argument)}"
    verdict = "can't be checked" if code == UNCHECKED else "does not fit"
    return Violation(code, path, f"{_show(value)} {verdict}", wanted)


def _show(value: Any) -> str:
    """Like `brief`, at a cost that does not grow with the value."""
    if not isinstance(value, dict | list):
        return brief(value)
    text = _abridged.repr(value)
    return text if len(text) <= 80 else text[:79] + "…"


def _plain(schema: Schema, budget: Budget, depth: int) -> Any:
    """The schema for jsonschema-rs. TooComplex says that it might be slow or wrong on this one.

    jsonschema-rs gives an infinite number no type, and lets it pass any bound. So each bound gets a
    `type` beside it. Under `not` or `oneOf` that is not enough, so `violations` looks for one.
    """
    budget.spend(1)
    if depth > _PLAIN_DEPTH or schema.ignored:
        raise TooComplex
    if schema.keywords.get("type") == ():
        return False
    plain: dict[str, Any] = {}
    for keyword, entry in schema.keywords.items():
        if keyword in ("type", "required"):
            plain[keyword] = list(dict.fromkeys(entry))
        elif keyword == "properties":
            plain[keyword] = {key: _plain(part, budget, depth + 1) for key, part in entry.items()}
        elif keyword in ("items", "additionalProperties", "not"):
            plain[keyword] = _plain(entry, budget, depth + 1)
        elif keyword in ("anyOf", "oneOf", "prefixItems") and entry:
            plain[keyword] = [_plain(part, budget, depth + 1) for part in entry]
        elif keyword in ("$ref", "allOf"):
            for part in schema.children((keyword,)):
                plain.setdefault("allOf", []).append(_plain(part, budget, depth + 1))
        elif keyword in _LENGTHS or (keyword in (*_RANGES, "const") and _is_simple(entry)):
            plain[keyword] = entry
        elif keyword == "enum" and all(map(_is_simple, entry)):
            budget.spend(len(entry) // 8)
            plain[keyword] = entry
        else:
            raise TooComplex
    return plain if _RANGES.isdisjoint(plain) else {"type": list(TYPES)} | plain


def _is_simple(constant: Any) -> bool:
    if isinstance(constant, int | float):
        return abs(constant) < 2**53
    return not isinstance(constant, dict | list)
