"""Vocabularies, and text to ids."""

from .tokenizer import Tokenizer

__all__ = ["Tokenizer"]
