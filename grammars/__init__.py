"""Data only: the definition, the JSON lexemes and K3's profile."""
