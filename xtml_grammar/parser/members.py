"""Passes JSON text through as it is written, without the members that repeat a key.

Clients' JSON parsers keep the last of a repeated key, and a stream can't take back the first. So
the later member is left out, and every other byte stays:

    {"a": 1, "b": {"c": 2, "c": 3}, "a": 4}   becomes   {"a": 1, "b": {"c": 2}}

Only a comma and the key after it are held back, until the key is known to be new. The filter tracks
strings and brackets and no more; whether the text is JSON at all is judged when it is complete.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from xtml_grammar import jsontext

_STRUCTURE = re.compile(r'[][{},"]')
_STRING_STOP = re.compile(r'["\\]')
_NOT_BLANK = re.compile(r"[^ \t\n\r]")


def without_repeats(text: str, written: str = "") -> tuple[str, str | None]:
    """The whole text after the filter, and the first key that it left out."""
    with suppress(ValueError):
        if jsontext.loads(written + text)[1] is None:
            return text, None
    members = FirstMembers(written)
    return members.feed(text) + members.flush(), members.repeated


class FirstMembers:
    """`written` is the beginning of the text, where the client has that already.

    With `holds_rest`, all that is outside one object or array waits for `flush`. Inside a call's
    arguments, such text could otherwise close them, as in `[1]}`.
    """

    def __init__(self, written: str = "", holds_rest: bool = False) -> None:
        self.repeated: str | None = None
        self._holds_rest = holds_rest
        # The keys of each open object, and None for each open array.
        self._open: list[set[str] | None] = []
        self._is_over = False
        self._in_string = self._is_escaped = self._awaits_key = False
        # The key that is being read.
        self._key: list[str] | None = None
        # The member that is held back, from its comma on.
        self._held: list[str] | None = None
        # The depth of the object whose repeated member is being skipped, or 0.
        self._skipped_depth = 0
        self._ready: list[str] = []
        # Most chunks hold no sign that matters where the filter stands, and pass as they are.
        self._needs_a_look: Callable[[str], object] = bool
        if written:
            self.feed(written)
            self.flush()

    def feed(self, text: str) -> str:
        """The text that is safe to send now."""
        if not self._needs_a_look(text):
            return text
        at = 0
        while at < len(text):
            if self._in_string:
                at = self._read_string(text, at)
            elif self._open:
                at = self._read_structure(text, at)
            else:
                at = self._read_outside(text, at)
        is_passing = self._open and self._held is None and self._key is None
        stops = _STRING_STOP if self._in_string else _STRUCTURE
        self._needs_a_look = stops.search if is_passing and not self._is_escaped else bool
        ready, self._ready = self._ready, []
        return "".join(ready)

    def flush(self) -> str:
        """The text that is still held back."""
        held, self._held, self._skipped_depth = self._held, None, 0
        return "".join(held or ())

    def _write(self, text: str) -> None:
        (self._ready if self._held is None else self._held).append(text)

    def _release(self) -> None:
        self._ready.append(self.flush())

    def _read_outside(self, text: str, at: int) -> int:
        if not self._is_over:
            first = _NOT_BLANK.search(text, at)
            start = first.start() if first else len(text)
            self._write(text[at:start])
            if first is None:
                return start
            if first[0] in "[{":
                return self._read_structure(text, start)
            self._is_over, at = True, start
        if self._holds_rest and self._held is None:
            self._held = []
        self._write(text[at:])
        return len(text)

    def _read_structure(self, text: str, at: int) -> int:
        found = _STRUCTURE.search(text, at)
        if found is None:
            self._write(text[at:])
            return len(text)
        sign = found[0]
        self._write(text[at : found.start()])
        if sign in ",]}" and self._skipped_depth == len(self._open):
            self._end_repeat()
        elif sign != '"' and not self._skipped_depth:
            self._release()  # a comma without a key after it
        awaited_key, self._awaits_key = self._awaits_key, False
        if sign == '"':
            self._in_string, self._key = True, [] if awaited_key else None
        elif sign in "[{":
            self._open.append(set() if sign == "{" else None)
            self._awaits_key = sign == "{" and not self._skipped_depth
        elif sign in "]}":
            self._open.pop()
            self._is_over = not self._open
        elif self._open[-1] is not None and not self._skipped_depth:
            self._awaits_key, self._held = True, []
        self._write(sign)
        return found.end()

    def _read_string(self, text: str, at: int) -> int:
        found = None if self._is_escaped else _STRING_STOP.search(text, at)
        end = found.end() if found else at + 1 if self._is_escaped else len(text)
        self._is_escaped = found is not None and found[0] == "\\"
        self._in_string = found is None or self._is_escaped
        self._write(text[at:end])
        if self._key is not None:
            self._key.append(text[at:end])
            if not self._in_string:
                self._end_key("".join(self._key)[:-1])
        return end

    def _end_key(self, key: str) -> None:
        if "\\" in key:
            with suppress(ValueError):
                key = jsontext.loads(f'"{key}"')[0]
        keys, self._key = self._open[-1], None
        assert keys is not None
        if key in keys and self._held is not None:
            self._skipped_depth = len(self._open)
        else:
            keys.add(key)
            self._release()

    def _end_repeat(self) -> None:
        member = self.flush()
        try:
            (key,) = jsontext.loads(f"{{{member[1:]}}}")[0]
        except ValueError:
            # It only looked like a member, and text that is no JSON must not be lost.
            self._ready.append(member)
        else:
            self.repeated = key if self.repeated is None else self.repeated
