"""The MLflow store, the mirror of a sweep's record in it, and the MLflow UI."""
