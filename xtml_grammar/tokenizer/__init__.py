"""Vocabularies, and text to ids."""

from .ids import read_ids
from .tokenizer import Tokenizer, read_tokenizer

__all__ = ["Tokenizer", "read_ids", "read_tokenizer"]
