"""Checks outputs against their requests, one at a time or in batches. Needs no engine."""
