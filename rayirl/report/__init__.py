"""Statistics and the report, from results alone. It knows no method."""
