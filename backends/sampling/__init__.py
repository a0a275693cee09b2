"""Walks turns under a real engine's masks: at random, or along a given output."""

from .cursors import Cursor, allowed_tokens, cursor, is_allowed
from .sampler import Sampler

__all__ = ["Cursor", "Sampler", "allowed_tokens", "cursor", "is_allowed"]
