"""Inverse RL and behavioural cloning: reward models, objectives and their evaluation."""
