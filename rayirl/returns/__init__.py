"""Return distributions, their losses, and the agent that learns them. Free of Ray."""
