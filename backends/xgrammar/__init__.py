"""xgrammar: EBNF and structural tags, and ready matchers."""

from .engine import Cursor, compiled_grammar, logits_processor, matcher

__all__ = ["Cursor", "compiled_grammar", "logits_processor", "matcher"]
