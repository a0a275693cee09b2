"""llguidance: Lark grammars, and ready matchers."""

from .engine import Cursor, engine_tokenizer, matcher

__all__ = ["Cursor", "engine_tokenizer", "matcher"]
