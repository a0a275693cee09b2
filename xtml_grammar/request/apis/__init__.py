"""One file for each API, with its requests, replies and streams. `base` says what each provides."""

from __future__ import annotations

from xtml_grammar.request.apis import anthropic, chat, responses
from xtml_grammar.request.apis.base import ApiModule
from xtml_grammar.request.model import Api

# Where two APIs have a field for one setting, the earlier API's counts.
APIS: dict[Api, ApiModule] = {"chat": chat, "responses": responses, "anthropic": anthropic}
