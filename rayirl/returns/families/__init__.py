"""The families of return distribution that a critic can predict, one in each file."""
