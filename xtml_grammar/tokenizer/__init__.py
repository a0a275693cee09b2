"""Vocabularies, and text to ids."""

from .tokenizer import Tokenizer, load_tokenizer, read_ids, read_tokenizer

__all__ = ["Tokenizer", "load_tokenizer", "read_ids", "read_tokenizer"]
