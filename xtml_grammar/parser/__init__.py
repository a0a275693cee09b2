"""Parses a turn or a whole transcript, from text or ids, whole or streamed."""
