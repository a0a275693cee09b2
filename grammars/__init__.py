"""Data only: the definition, the profiles, the JSON lexemes and the template's logic."""
