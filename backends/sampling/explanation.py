"""`explain`: walks an output token by token under a real engine."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from xtml_grammar.display.markup import element, page, table
from xtml_grammar.errors import SetupError, brief
from xtml_grammar.format.definition import Format
from xtml_grammar.grammar import compile_request
from xtml_grammar.problem import Problem
from xtml_grammar.tokenizer import Tokenizer
from xtml_grammar.validator.turn import validate

from . import sampler as sampling

_EXAMPLES = 6


class Step(NamedTuple):
    token: int
    text: str
    is_control: bool
    # How many tokens the mask allowed here, and a few of them.
    allowed: int
    examples: list[str]
    accepted: bool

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

    def __str__(self) -> str:
        lines = [f"{'step':>5}  {'token':<22} {'allowed':>8}  such as"]
        for number, step in enumerate(self.steps):
            token = step.text if step.is_control else brief(step.text, 22)
            mark = " " if step.accepted else "✗"
            lines.append(f"{number:>5} {mark}{token:<22} {step.allowed:>8,}  {step.choices}")
        if not self.is_accepted:
            lines += ["", Problem("", self.position, "", "").excerpt(self.text)]
        return "\n".join([*lines, self.verdict])

    def _repr_html_(self) -> str:
        tokens = [
            element(
                "span",
                step.text,
                kind=f"token {'fault' if not step.accepted else 'marker' * step.is_control}",
                title=f"{step.allowed:,} allowed: {step.choices}",
            )
            for step in self.steps
        ]
        rows = [(n, repr(s.text), f"{s.allowed:,}", s.choices) for n, s in enumerate(self.steps)]
        header = ("step", "token", "allowed", "such as")
        return page(
            element("div", *tokens, kind="turn"),
            element("p", self.verdict),
            "" if self.is_accepted else table(header, rows[-4:]),
            element("details", element("summary", "Every step"), table(header, rows)),
        )


def explain(
    output: str | list[int],
    request: Any,
    *,
    tokenizer: Tokenizer | None = None,
    engine: str = "xgrammar",
    format: Format | None = None,
    **options: Any,
) -> Explanation:
    """Show what the mask allowed at each token, and where and why it refused one."""
    tokenizer = tokenizer or Tokenizer.builtin(format)
    grammar = compile_request(request, tokenizer=tokenizer, format=format, **options)
    format = grammar.context.format
    ids = encode_output(output, tokenizer, format) if isinstance(output, str) else list(output)
    if not all(isinstance(token, int) and 0 <= token < tokenizer.vocab_size for token in ids):
        raise SetupError("output", "must be text, or ids of the tokenizer's vocabulary")
    cursor, stop = sampling.cursor(engine, grammar, tokenizer), tokenizer.marker_ids(format)[-1]
    steps: list[Step] = []
    for token in ids:
        has_stopped = bool(steps) and steps[-1].token == stop
        mask = b"" if has_stopped else cursor.bitmask()
        examples = _examples(mask, tokenizer, format)
        accepted = not has_stopped and sampling.is_allowed(mask, token) and cursor.accept(token)
        is_control, allowed = token in tokenizer.control_ids, int.from_bytes(mask).bit_count()
        text = tokenizer.decode([token])
        steps.append(Step(token, text, is_control, allowed, examples, accepted))
        if not accepted:
            break
    text = tokenizer.decode(ids)
    if not steps or steps[-1].accepted:
        is_whole = ids[-1:] == [stop] or sampling.is_allowed(cursor.bitmask(), stop)
        verdict = "The turn is complete." if is_whole else "The turn is not finished."
        return Explanation(
            steps, text, len(text), f"Every token is allowed. {verdict}", is_whole, None
        )
    position = len(tokenizer.decode(ids[: len(steps) - 1]))
    problems = validate(
        ids, request, tokenizer=tokenizer, format=format, strict=grammar.options.strict
    )
    problem = min(problems, key=lambda found: abs(found.position - position), default=None)
    why = problem or "The output is valid, so a default or a relaxation of the grammar blocks it."
    refused = steps[-1]
    verdict = f"Refused at step {len(steps) - 1}: {brief(refused.text)}"
    verdict += f"; allowed: {refused.choices or 'nothing'}"
    return Explanation(steps, text, position, f"{verdict}\n{why}", False, problem)


def _examples(mask: bytes, tokenizer: Tokenizer, format: Format) -> list[str]:
    """A few allowed tokens: markers first, then those that can be read."""
    markers = [m for m in tokenizer.marker_ids(format) if mask and sampling.is_allowed(mask, m)]
    ordinary = (t for t in sampling.allowed_tokens(mask) if t not in tokenizer.control_ids)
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
