"""CAMEO: Markov chains over a policy's weights that find many ways to succeed. Free of Ray."""
