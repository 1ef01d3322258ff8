"""The one Q-learning loop, as parts of RLlib's new API stack."""
