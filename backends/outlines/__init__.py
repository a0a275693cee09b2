"""outlines: a regular expression for outlines_core, and a CFG for its llguidance back end."""

from .emitter import private_regex
from .engine import Cursor, cfg, estimated_seconds, index, logits_processor, vocabulary

__all__ = [
    "Cursor",
    "cfg",
    "estimated_seconds",
    "index",
    "logits_processor",
    "private_regex",
    "vocabulary",
]
