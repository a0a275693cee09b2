"""Builds one call's JSON arguments as its elements arrive."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import brief
from xtml_grammar.jsontext import TYPE_NAMES, pointer_to, quote
from xtml_grammar.problem import Problem


class Call:
    """The JSON text gets its closing brace from `finish` alone, so a broken call never parses."""

    def __init__(
        self, name: str, position: int, problems: list[Problem], send: Callable[[str], None] | None
    ) -> None:
        self.name = name
        self.id = f"call_{os.urandom(12).hex()}"
        self.position = position
        self.is_broken = False
        self.values: dict[str, Any] = {}
        # Where each argument's value starts.
        self.positions: dict[str, int] = {}
        self.arguments = ""
        self.in_argument = False
        self._problems = problems
        self._send = send
        self._json = ["{"]
        self._key: str | None = None
        self._type: str | None = None
        self._value: list[str] = []
        self._unsplit: str | None = None

    def as_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}

    def report(
        self, code: str, at: int, message: str, expected: str, key: str | None = None
    ) -> None:
        pointer = None if key is None else pointer_to("", key)
        self._problems.append(Problem(code, at, message, expected, self.name or None, pointer))

    def spoil(self, at: int, message: str, expected: str, code: str = "malformed_call") -> None:
        if not self.is_broken:
            key = self._key if self.in_argument else None
            self.report(code, at, f"{message}, so the call is left out", expected, key)
        self.is_broken = True

    def open_argument(self, key: str | None, type_name: str | None, tag_at: int, at: int) -> None:
        self.in_argument, self._key, self._type, self._value = True, key, type_name, []
        if key is None or self._unsplit is not None:
            self.spoil(tag_at, "an argument has no key, or follows a JSON block", "a key")
        elif key in self.positions:
            self.report("repeated_argument", tag_at, "the first one counts", "each key once", key)
            self._key = None
        else:
            opening = f"{', ' if self.positions else ''}{quote(key)}: "
            self.positions[key] = at
            self._write(opening + '"' if type_name == "string" else opening)

    def open_unsplit(self, at: int) -> None:
        if self.positions or self._unsplit is not None:
            self.spoil(at, "a JSON block stands beside other arguments", "one or the other")
        self.in_argument, self._key, self._type, self._value, self._unsplit = (
            True,
            None,
            None,
            [],
            "",
        )

    def add_text(self, text: str) -> None:
        self._value.append(text)
        if self._send and self._type == "string" and self._key is not None:
            self._write(quote(text)[1:-1])

    def close_argument(self) -> None:
        key, text = self._key, "".join(self._value)
        if self._unsplit is not None:
            self._unsplit = text
        elif key is not None and self._type == "string":
            self.values[key] = text
            self._write('"' if self._send else quote(text)[1:])
        elif key is not None:
            self._close_json(key, text)
        self.in_argument = False

    def _close_json(self, key: str, text: str) -> None:
        at = self.positions[key]
        try:
            value, repeated = jsontext.loads(text)
        except ValueError as error:
            offset = getattr(error, "pos", 0)
            self.spoil(at + offset, f"{brief(text)} is not JSON", f"a {self._type}", "invalid_json")
            return
        actual = TYPE_NAMES[type(value)]
        if actual != self._type:
            message = f"the type attribute says {brief(self._type)}"
            self.report("wrong_type_attribute", at, message, actual, key)
        if repeated is not None:
            self.report("repeated_key", at, f"{brief(repeated)} is repeated", "each key once", key)
        self.values[key] = value
        self._write(text)

    def finish(self, keeps_unsplit: bool) -> bool:
        """Whether the call stands. A transcript `keeps_unsplit` arguments whatever they are."""
        if self._unsplit is not None and not self.is_broken:
            if keeps_unsplit:
                self.arguments = self._unsplit
                return True
            self.adopt(self._unsplit)
        elif not self.is_broken:
            self._write("}")
        self.arguments = "".join(self._json)
        return not self.is_broken

    def adopt(self, text: str) -> None:
        """Take all arguments at once, as the text of a JSON object."""
        try:
            values, repeated = jsontext.loads(text)
        except ValueError:
            values = repeated = None
        if not isinstance(values, dict):
            self.spoil(self.position, f"{brief(text)} is no JSON object", "one", "invalid_json")
            return
        if repeated is not None:
            self.report(
                "repeated_key", self.position, f"{brief(repeated)} is repeated", "each key once"
            )
        self.values, self.arguments = values, text
        self._write(text.strip()[1:])

    def _write(self, text: str) -> None:
        if not self.is_broken:
            self._json.append(text)
            if self._send:
                self._send(text)
