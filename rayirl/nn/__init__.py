"""Network layers, the optimiser, and weights as arrays."""
