"""Renders a request as the prompt that the model reads."""
