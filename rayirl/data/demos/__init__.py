"""Demonstrations: one validated type, and the formats that it is read from and written to."""
