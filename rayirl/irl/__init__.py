"""Learning from demonstrations: reward networks, their objectives, cloning, and evaluation."""
