"""Critic2Metric: a learnt critic of clusterings, and the search for its best."""
