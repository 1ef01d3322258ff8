"""The off-policy loop and its parts. Start with `loop.py`."""
