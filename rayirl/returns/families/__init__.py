"""The families of return distribution that a Q-network can predict, one in each file."""
