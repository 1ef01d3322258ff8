"""Critic2Metric: a learnt critic that scores clusterings, and a search for the best one."""
