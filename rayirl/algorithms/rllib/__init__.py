"""The RLlib Algorithm, Learner, RLModule and EnvRunner that host the off-policy loop."""
