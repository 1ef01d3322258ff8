"""Learning from demonstrations: on the Q-learning loop, or with no steps of the env."""
