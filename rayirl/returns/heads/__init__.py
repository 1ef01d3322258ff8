"""One file for each kind of return distribution that a Q-network can predict."""
