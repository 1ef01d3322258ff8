"""Inverse RL: rewards and policies from demonstrations, and evidence of what they are worth."""
