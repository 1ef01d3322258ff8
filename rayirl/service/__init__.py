"""From an experiment file to a sweep folder and its mirror in MLflow."""
