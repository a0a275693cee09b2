"""What rule-based emitters share."""

from .writer import RuleWriter

__all__ = ["RuleWriter"]
