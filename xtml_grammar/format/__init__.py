"""The typed Format, and the loader that reads it from a definition and a profile."""
