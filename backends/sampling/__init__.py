"""Walks turns under a real engine's masks: at random, or along a given output."""

from .sampler import ENGINES, Cursor, Sampler, allowed_tokens, cursor, is_allowed

__all__ = ["ENGINES", "Cursor", "Sampler", "allowed_tokens", "cursor", "is_allowed"]
