"""Other libraries' algorithms as baselines: RLlib's own, and a user's plug-in."""
