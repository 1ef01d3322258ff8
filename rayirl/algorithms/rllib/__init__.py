"""The RLlib Algorithm, Learner, RLModule and EnvRunner around the off-policy loop."""
