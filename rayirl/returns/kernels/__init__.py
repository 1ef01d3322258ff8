"""The return families' losses and gradients as compiled loops, for CPUs."""
