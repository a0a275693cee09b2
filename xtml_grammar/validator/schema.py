"""Checks values with jsonschema-rs, against the same upgraded schema that the compiler reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import jsonschema_rs

from xtml_grammar import ir, jsontext
from xtml_grammar.caching import bounded, weighted
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.lexemes import format_language
from xtml_grammar.limits import MAX_SCHEMA_STEPS, Budget, TooComplex
from xtml_grammar.regular.automaton import determinize
from xtml_grammar.regular.measure import measure
from xtml_grammar.regular.pattern import PatternError, search_language
from xtml_grammar.regular.syntax import RegexWriter
from xtml_grammar.schema.dialect import upgrade
from xtml_grammar.schema.document import FALSE, Schema

_REGEX = jsonschema_rs.FancyRegexOptions(size_limit=64_000_000)
_CODES = {"required": "missing_required", "additionalProperties": "undeclared_key"}
_MOST_VIOLATIONS = 100


class Violation(NamedTuple):
    code: str
    path: list[str | int]
    message: str
    expected: str


class Checker:
    def __init__(self, data: bytes, field: str) -> None:
        self.size = len(data)
        document = upgrade(data, field)
        self._definitions: dict[str, Any] = {}
        self._targets: list[Schema] = []
        # For each rewritten pattern, what its author wrote.
        self._written: dict[str, str] = {}
        root = self._reference(document.root)
        for target in self._targets:
            self._definitions[str(target.number)] = self._plain(target)
        self._schema = {"$ref": root, "$defs": self._definitions}
        try:
            self._validator = _validator(self._schema)
        except ValueError as error:
            raise RequestError(field, f"can't be checked: {brief(str(error), 200)}") from None

    def violations(self, value: Any) -> list[Violation]:
        try:
            if self._validator.is_valid(value):
                return []
            errors = zip(range(_MOST_VIOLATIONS), self._validator.iter_errors(value), strict=False)
            return [violation for _, error in errors for violation in self._explain(error)]
        except ValueError as error:  # a lone surrogate, or nesting beyond the validator's limit
            return [Violation("invalid_json", [], brief(str(error)), "Unicode text and plain JSON")]

    def _explain(self, error: Any) -> Iterator[Violation]:
        keyword = str(error.schema_path[-1]) if error.schema_path else ""
        path, details = list(error.instance_path), error.kind.as_dict()
        if "property" in details:
            name = details["property"]
            yield Violation(
                _CODES["required"], [*path, name], "it is missing", f"the key {brief(name)}"
            )
        elif "unexpected" in details and isinstance(error.instance, dict):
            for name in details["unexpected"]:
                yield Violation(
                    "undeclared_key", [*path, name], "it is not allowed", "a declared key"
                )
        elif details.get("pattern") in self._written:
            expected = self._written[details["pattern"]]
            yield Violation(
                "schema_violation", path, f"{brief(error.instance)} does not fit", expected
            )
        else:
            wanted = [value for name, value in details.items() if name not in ("context", "error")]
            expected = f"{keyword} {brief(wanted[0])}" if wanted else f"a value that fits {keyword}"
            yield Violation(
                "schema_violation", path, f"{brief(error.instance)} does not fit", expected
            )

    def _reference(self, target: Schema) -> str:
        if str(target.number) not in self._definitions:
            self._definitions[str(target.number)] = None
            self._targets.append(target)
        return f"#/$defs/{target.number}"

    def _plain(self, value: Any) -> Any:
        if not isinstance(value, Schema):
            return value
        if value is FALSE or value.keywords.get("type") == ():
            return False
        plain: dict[str, Any] = {}
        patterns = []
        for keyword, entry in value.keywords.items():
            if keyword == "$ref":
                plain[keyword] = self._reference(entry)
            elif keyword in ("pattern", "format"):
                regex = _format_regex(entry) if keyword == "format" else _pattern_regex(entry)
                self._written[regex] = f"{keyword} {brief(entry)}"
                patterns.append({"pattern": regex})
            elif keyword == "patternProperties":
                plain[keyword] = self._by_pattern(entry)
            elif keyword in ("properties", "dependentSchemas"):
                plain[keyword] = {key: self._plain(child) for key, child in entry.items()}
            elif keyword == "dependentRequired":
                plain[keyword] = {key: list(dict.fromkeys(names)) for key, names in entry.items()}
            elif keyword in ("type", "required"):
                plain[keyword] = list(dict.fromkeys(entry))
            elif entry == ():
                patterns += [False] * (keyword in ("anyOf", "oneOf"))  # type: ignore[list-item]
            else:
                plain[keyword] = (
                    list(map(self._plain, entry))
                    if isinstance(entry, tuple)
                    else self._plain(entry)
                )
        return plain | {"allOf": plain.get("allOf", []) + patterns} if patterns else plain

    def _by_pattern(self, schemas: dict[str, Schema]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for pattern, schema in schemas.items():
            regex = _pattern_regex(pattern)
            plain.setdefault(regex, {"allOf": []})["allOf"].append(
                self._plain(schema) if regex else True
            )
        return plain


def _validator(schema: Any) -> Any:
    # An empty registry and no `$schema`: there is nothing that it could fetch.
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=_REGEX)


def _whole(language: ir.Node) -> str:
    return f"^{RegexWriter(Budget(MAX_SCHEMA_STEPS)).write(language)}$"


@bounded(64)
def _format_regex(name: str) -> str:
    return _whole(format_language(name))


@bounded(1024)
def _pattern_regex(pattern: str) -> str:
    """The compiler's reading of a pattern; else jsonschema-rs's own; else one that admits all."""
    candidates = [pattern]
    try:
        language = search_language(pattern)
        plain = language if measure(language) else determinize(language).machine
        candidates[:0] = [_whole(plain)] if plain else []
    except (PatternError, TooComplex, RecursionError):
        pass
    for regex in candidates:
        try:
            _validator({"pattern": regex})
        except ValueError:
            continue
        return regex
    return ""


@weighted(16_000_000, lambda checker: checker.size + 2000, lambda data, _: data)
def checker(data: bytes, field: str) -> Checker:
    return Checker(data, field)


def pointer_of(path: list[str | int]) -> str:
    return "".join(jsontext.pointer_to("", step) for step in path)
