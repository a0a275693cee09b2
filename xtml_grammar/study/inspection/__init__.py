"""What a tool's author wants to know before shipping: costs, and what engines can't enforce."""

from .report import Inspection, Note, Place, ToolReport
from .tools import ENGINES, inspect_tools

__all__ = ["ENGINES", "Inspection", "Note", "Place", "ToolReport", "inspect_tools"]
