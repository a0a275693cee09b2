"""Reads logs as they are kept, and sums their verdicts up as rates, tables and a page."""
