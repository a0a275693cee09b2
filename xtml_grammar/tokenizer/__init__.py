"""Vocabularies, and text to ids."""

from .arguments import read_tokenizer
from .ids import read_ids
from .tokenizer import Tokenizer

__all__ = ["Tokenizer", "read_ids", "read_tokenizer"]
