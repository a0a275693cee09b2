"""Rewrites JSON nodes as punctuation and rules, which is what emitters take."""
