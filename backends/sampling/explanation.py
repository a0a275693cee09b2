"""`explain`: walks an output token by token under a real engine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import asdict

from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.options import Options
from xtml_grammar.problem import Problem, printable
from xtml_grammar.request import read_request
from xtml_grammar.study.markup import element, page, table, unbroken
from xtml_grammar.study.turns import Token, tokens_html
from xtml_grammar.tokenizer import Tokenizer, read_ids, read_tokenizer
from xtml_grammar.validator.verdicts import validate

from ..registry import STAGED
from .cursors import Cursor, allowed_tokens, cursor, is_allowed

_EXAMPLES, _MOST_ROWS = 6, 2000


class Step(NamedTuple):
    token: int
    text: str
    is_control: bool
    # How many tokens the mask allowed here, and a few of them.
    allowed: int
    examples: list[str]
    accepted: bool
    # On the staged matcher, the piece that gave the mask, such as "tag" or "text".
    stage: str | None = None

    @property
    def choices(self) -> str:
        shown = " ".join(brief(example, 24) for example in self.examples)
        return shown + (" …" if self.allowed > len(self.examples) else "")


@dataclass(frozen=True)
class Explanation:
    # Up to and including a token that was refused.
    steps: list[Step]
    # The output's text, and the offset in it at which the walk ended.
    text: str
    position: int
    verdict: str
    is_accepted: bool
    # What the validator says of the place where the grammar refused.
    problem: Problem | None
    format: Format = field(repr=False)
    # The field of the channel that is open at the start.
    first_field: str = field(repr=False)

    @property
    def excerpt(self) -> str:
        """The text around the place where the walk ended, with a caret under it."""
        return Problem("", self.position, "", "").excerpt(self.text)

    def __str__(self) -> str:
        width = max((len(step.stage) + 2 for step in self.steps if step.stage), default=0)
        heading = "stage" if width else ""
        lines = [f"{'step':>5}  {'token':<22} {'allowed':>8}  {heading:<{width}}such as"]
        for number, step in enumerate(self.steps):
            token = printable(step.text) if step.is_control else brief(step.text, 22)
            mark, stage = " " if step.accepted else "✗", f"{step.stage or '':<{width}}"
            lines.append(f"{number:>5} {mark}{token:<22} {step.allowed:>8,}  {stage}{step.choices}")
        if not self.is_accepted:
            lines += ["", self.excerpt]
        return "\n".join([*lines, self.verdict])

    def _repr_html_(self) -> str:
        tokens = [
            Token(s.text, s.is_control, not s.accepted, f"{s.allowed:,} allowed: {s.choices}")
            for s in self.steps
        ]
        header = ["step", "token", "allowed", "such as"]
        rows = [[n, repr(s.text), f"{s.allowed:,}", s.choices] for n, s in enumerate(self.steps)]
        if any(step.stage for step in self.steps):
            header.append("stage")
            rows = [[*row, step.stage] for row, step in zip(rows, self.steps, strict=True)]
        return page(
            tokens_html(tokens, self.format, self.first_field),
            element("p", unbroken(self.verdict)),
            "" if self.is_accepted else table(header, rows[-4:]),
            element("details", element("summary", "Every step"), table(header, rows, _MOST_ROWS)),
        )


def explain(
    output: str | list[int],
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    engine: str | None = STAGED,
    staged: bool = False,
    format: Format | None = None,
    **options: Any,
) -> Explanation:
    """Show what the mask allowed at each token, and where and why it refused one.

    The options are those of `compile_request`, and the validator gives its reason under them too.
    """
    checked = read_request(request, format)
    format = checked.format
    tokenizer = read_tokenizer("builtin" if tokenizer is None else tokenizer, format)
    turn = cursor(engine, checked, tokenizer, staged=staged, **options)
    if isinstance(output, str):
        ids = encode_output(output, tokenizer, format)
    else:
        ids = read_ids(output, "output")
    if not all(0 <= token < tokenizer.vocab_size for token in ids):
        raise SetupError("output", "must be text, or ids of the tokenizer's vocabulary")
    steps, text = list(_walk(turn, ids, tokenizer, format)), tokenizer.decode(ids)
    first_field = checked.channels[0].field
    if not steps or steps[-1].accepted:
        stop = tokenizer.marker_ids(format)[-1]
        is_whole = ids[-1:] == [stop] or is_allowed(turn.bitmask(), stop)
        verdict = (
            f"Every token is allowed. The turn is {'complete' if is_whole else 'not finished'}."
        )
        return Explanation(steps, text, len(text), verdict, is_whole, None, format, first_field)
    position = len(tokenizer.decode(ids[: len(steps) - 1]))
    # The validator's own defaults are more lenient than a grammar's, so every option is named.
    problems = validate(ids, checked, tokenizer=tokenizer, **asdict(Options.read(options)))
    problem = min(problems, key=lambda found: abs(found.position - position), default=None)
    why = problem or "The output is valid, so a default or a relaxation of the grammar blocks it."
    refused = steps[-1]
    verdict = f"Refused at step {len(steps) - 1}: {brief(refused.text)}"
    verdict += f"; allowed: {refused.choices or 'nothing'}"
    return Explanation(
        steps, text, position, f"{verdict}\n{why}", False, problem, format, first_field
    )


def _walk(turn: Cursor, ids: list[int], tokenizer: Tokenizer, format: Format) -> Iterator[Step]:
    """Up to and including the first token that is refused."""
    stop, has_stopped = tokenizer.marker_ids(format)[-1], False
    for token in ids:
        mask = b"" if has_stopped else turn.bitmask()
        stage = getattr(turn.matcher, "stage", None) if mask else None
        accepted = bool(mask) and is_allowed(mask, token) and turn.accept(token)
        text, is_control = tokenizer.decode([token]), token in tokenizer.control_ids
        allowed, examples = int.from_bytes(mask).bit_count(), _examples(mask, tokenizer, format)
        yield Step(token, text, is_control, allowed, examples, accepted, stage)
        if not accepted:
            return
        has_stopped = token == stop


def _examples(mask: bytes, tokenizer: Tokenizer, format: Format) -> list[str]:
    """A few allowed tokens: markers first, then those that can be read."""
    markers = [m for m in tokenizer.marker_ids(format) if mask and is_allowed(mask, m)]
    ordinary = (t for t in allowed_tokens(mask) if t not in tokenizer.control_ids)
    texts = [tokenizer.decode([token]) for token in islice(ordinary, 100)]
    texts.sort(key=lambda text: not text.isalnum())
    return [*(tokenizer.decode([marker]) for marker in markers), *texts][:_EXAMPLES]


def encode_output(text: str, tokenizer: Tokenizer, format: Format) -> list[int]:
    """The ids that a model writes for a text: markers as control tokens, tags by segment."""
    lead, equals, quote = map(re.escape, (format.lead, format.equals, format.quote))
    attribute = re.compile(rf"({lead}[\w-]+)({equals})(.*?)({quote})", re.DOTALL)
    pieces = format.marker_pattern.split(text)
    ids: list[int] = []
    for position, piece in enumerate(pieces):
        if position % 2:
            ids.append(tokenizer.control_tokens[piece])
        else:
            is_tag = position and pieces[position - 1] == format.markers.open
            for segment in attribute.split(piece) if is_tag else (piece,):
                ids += tokenizer.encode(segment)
    return ids
