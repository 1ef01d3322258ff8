"""MLflow: its store, the mirror of a record in it, and its UI."""
