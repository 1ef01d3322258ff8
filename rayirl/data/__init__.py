"""Readers of demonstrations and of tables."""
