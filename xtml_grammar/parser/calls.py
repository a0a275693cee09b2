"""Builds one call's JSON arguments as its elements arrive."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import brief
from xtml_grammar.jsontext import TYPE_NAMES, pointer_to, quote
from xtml_grammar.parser.members import FirstMembers, without_repeats
from xtml_grammar.problem import HALF_CHARACTER, Problem
from xtml_grammar.request.calls import chat_call


class Call:
    """Only `finish` writes the closing brace, so a client can't parse a broken call's arguments."""

    def __init__(
        self, name: str, position: int, problems: list[Problem], send: Callable[[str], None] | None
    ) -> None:
        self.name = name
        self.id = f"call_{os.urandom(12).hex()}"
        self.position = position
        # The index attribute as it was written.
        self.index: str | None = None
        self.is_broken = False
        self.problems: list[Problem] = []
        self.values: dict[str, Any] = {}
        # Where each argument's value starts.
        self.positions: dict[str, int] = {}
        self.arguments = ""
        self.in_value = False
        self._turn_problems = problems
        self._send = send
        self._json = ["{"]
        self._key: str | None = None
        self._type: str | None = None
        self._value: list[str] = []
        self._unsplit: str | None = None
        # Filters the JSON value that is being streamed.
        self._members: FirstMembers | None = None

    @property
    def is_streamed(self) -> bool:
        return self._send is not None

    def as_openai(self) -> dict[str, Any]:
        return chat_call(self.id, self.name, self.arguments)

    def report(
        self, code: str, at: int, message: str, expected: str, key: str | None = None
    ) -> None:
        pointer = None if key is None else pointer_to("", key)
        self.problems.append(Problem(code, at, message, expected, self.name or None, pointer))
        self._turn_problems.append(self.problems[-1])

    def spoil(self, at: int, message: str, expected: str, code: str = "malformed_call") -> None:
        if not self.is_broken:
            key = self._key if self.in_value else None
            self.report(code, at, f"{message}, so the call is left out", expected, key)
        self.is_broken = True

    def open_argument(self, key: str | None, json_type: str | None, tag_at: int, at: int) -> None:
        """`json_type` is None where the type attribute names no type."""
        self.in_value, self._key, self._type, self._value = True, key, json_type, []
        if key is None or self._unsplit is not None:
            self.spoil(tag_at, "an argument has no key, or follows a JSON block", "a key")
        elif key in self.positions:
            self.report("repeated_argument", tag_at, "the first one counts", "each key once", key)
            self._key = None
        else:
            opening = f"{', ' if self.positions else ''}{quote(key)}: "
            self.positions[key] = at
            self._write(opening + '"' if json_type == "string" else opening)
            if self._send and json_type != "string":
                self._members = FirstMembers(holds_rest=True)

    def open_unsplit(self, at: int) -> None:
        if self.positions or self._unsplit is not None:
            self.spoil(at, "a JSON block stands beside other arguments", "one or the other")
        self.in_value, self._key, self._value, self._unsplit = True, None, [], ""

    def add_text(self, text: str) -> None:
        self._value.append(text)
        if self._members:
            self._write(self._members.feed(text))
        elif self._send and self._key is not None:
            self._write(quote(text)[1:-1])

    def close_value(self, type_names: Mapping[str, str]) -> None:
        key, text = self._key, "".join(self._value)
        if self._unsplit is not None:
            self._unsplit = text
        elif key is not None and self._type == "string":
            self.values[key] = text
            self._write('"' if self._send else quote(text)[1:])
        elif key is not None:
            self._close_json(key, text, type_names)
        self.in_value, self._members = False, None

    def _close_json(self, key: str, text: str, type_names: Mapping[str, str]) -> None:
        at = self.positions[key]
        try:
            value, kept = self._load(text, at, key)
        except ValueError as error:
            offset = getattr(error, "pos", 0)
            expected = f"a JSON {self._type or 'value'}"
            self.spoil(at + offset, f"{brief(text)} is not JSON", expected, "invalid_json")
            return
        actual = TYPE_NAMES[type(value)]
        if actual != self._type:
            said = brief(type_names[self._type]) if self._type else "no known type"
            message = f"the type attribute says {said}"
            self.report("wrong_type_attribute", at, message, type_names[actual], key)
        self.values[key] = value
        self._write(self._members.flush() if self._members else kept)

    def _load(self, text: str, at: int, key: str | None) -> tuple[Any, str]:
        """The value and its text, both without the members that repeat a key."""
        value, repeated = jsontext.loads(text)
        if (offset := jsontext.lone_surrogate(text)) is not None:
            self.report("bad_unicode", at + offset * (key is not None), *HALF_CHARACTER, key)
        if repeated is None:
            return value, text
        message = f"{brief(repeated)} is repeated, and the first one counts"
        self.report("repeated_key", at, message, "each key once", key)
        kept, _ = without_repeats(text)
        return jsontext.loads(kept)[0], kept

    def finish(self, keeps_unsplit: bool) -> bool:
        """Whether the call stands. A transcript `keeps_unsplit` arguments whatever they are."""
        if self._unsplit is not None and not self.is_broken:
            if keeps_unsplit:
                self.arguments = self._unsplit
                with suppress(ValueError):
                    values, _ = jsontext.loads(without_repeats(self._unsplit)[0])
                    self.values = values if isinstance(values, dict) else {}
                return True
            self.adopt(self._unsplit)
        elif not self.is_broken:
            self._write("}")
        self.arguments = "".join(self._json)
        return not self.is_broken

    def adopt(self, text: str) -> None:
        """Take all arguments at once, as the text of a JSON object."""
        try:
            values, text = self._load(text, self.position, None)
        except ValueError:
            values = None
        if not isinstance(values, dict):
            self.spoil(self.position, f"{brief(text)} is no JSON object", "one", "invalid_json")
            return
        self.values, self.arguments = values, text
        self._write(text.strip()[1:])

    def _write(self, text: str) -> None:
        if text and not self.is_broken:
            self._json.append(text)
            if self._send:
                self._send(text)
