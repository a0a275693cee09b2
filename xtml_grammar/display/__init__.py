"""HTML for notebooks. All text is escaped."""
