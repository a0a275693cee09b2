"""Compiles a request into the IR."""
