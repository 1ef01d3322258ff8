"""Batched rollouts of many policies: compiled where that matches the env, else in Gymnasium."""
