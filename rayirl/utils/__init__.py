"""Typed settings, signal handling and numba's cache."""
