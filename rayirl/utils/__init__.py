"""Typed settings, signal handling, numba's cache, and aliases for moved modules."""
