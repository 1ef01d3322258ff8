"""Statistics and the report, computed from results alone. Nothing here knows any algorithm."""
