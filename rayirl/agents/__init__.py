"""The off-policy training loop and its parts. Start with `loop.py`."""
