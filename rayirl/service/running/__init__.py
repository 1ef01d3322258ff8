"""Planning an experiment, and running its trials."""
