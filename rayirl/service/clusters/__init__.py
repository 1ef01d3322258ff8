"""Ray clusters: joining one, checking its nodes, and submitting jobs to it."""
