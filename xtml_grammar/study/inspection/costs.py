"""What the tools' declarations cost in the prompt, in tokens.

Without a tokenizer the cost is estimated. The profile's pattern cuts text into the words that the
tokenizer encodes one by one, and most words are one token: `{"name":"get_forecast"}` is cut into
`{"`, `name`, `":"`, `get`, `_forecast` and `"}`.
"""

from __future__ import annotations

from collections.abc import Callable

import regex

from xtml_grammar import jsontext
from xtml_grammar.format.definition import Format
from xtml_grammar.request import Request
from xtml_grammar.tokenizer import Tokenizer

# A word takes about one more token for each so many bytes.
_BYTES_PER_FURTHER_TOKEN = 10
# The markers in a message: two for each of its tags, and one that ends it.
_MARKERS = 5


def tool_costs(request: Request, tokenizer: Tokenizer | None) -> tuple[dict[str, int], int]:
    """The tokens of each tool's declaration, and those of the messages that declare them all."""
    format = request.format
    count = (lambda text: len(tokenizer.encode(text))) if tokenizer else _estimator(format)
    costs, total = {}, 0
    for position, found in request.tool_lists.items():
        declarations = jsontext.thaw(found.declarations, found.field)
        for name, declaration in zip(found.tools, declarations, strict=True):
            text = jsontext.sorted_text(jsontext.freeze(declaration, found.field), found.field)
            costs[name] = count(text)
        if declarations:
            wording = format.profile.options["tools" if position < 0 else "more_tools"]
            tags = [text for text, _ in format.head(format.option, option=wording.type)]
            texts = [*tags, wording.before + found.prompt_json + wording.after]
            total += sum(map(count, [*texts, format.end_name(format.option)])) + _MARKERS
    return costs, total


def _estimator(format: Format) -> Callable[[str], int]:
    words = regex.compile(format.profile.pattern, regex.VERSION1)

    def estimate(text: str) -> int:
        sizes = (len(word[0].encode(errors="replace")) for word in words.finditer(text))
        return sum(1 + size // _BYTES_PER_FURTHER_TOKEN for size in sizes)

    return estimate
