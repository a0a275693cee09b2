"""The staged matcher."""
