"""Return distributions, their losses and risk measures. No envs and no training."""
