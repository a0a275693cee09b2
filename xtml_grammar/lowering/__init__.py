"""Rewritings of IR nodes that several engines share. docs/whole-grammars.md explains them."""
