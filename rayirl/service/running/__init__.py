"""From an experiment to its plan, and from there to finished trials."""
