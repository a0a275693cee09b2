"""SGLang checks every tool against the meta-schema, in Python and on its event loop.

That would be most of the time that a request with many tools takes to start. A native validator
now passes the sound schemas, and SGLang's own still judges the others and words the refusal.
"""

from __future__ import annotations

import contextlib
from typing import Any

import jsonschema_rs

# jsonschema-rs carries this document, and fetches nothing for it.
_META_SCHEMA = {"$ref": "https://json-schema.org/draft/2020-12/schema"}


class _QuickCheck:
    def __init__(self, own_validator: Any) -> None:
        self._own_validator = own_validator
        self._native = jsonschema_rs.Draft202012Validator(_META_SCHEMA, validate_formats=True)

    def check_schema(self, schema: Any) -> None:
        with contextlib.suppress(ValueError):
            if self._native.is_valid(schema):
                return
        self._own_validator.check_schema(schema)


def install() -> None:
    from sglang.srt.entrypoints.openai import serving_chat

    if not isinstance(serving_chat.Draft202012Validator, _QuickCheck):
        serving_chat.Draft202012Validator = _QuickCheck(serving_chat.Draft202012Validator)
