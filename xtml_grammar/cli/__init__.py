"""The `xtml` command."""
