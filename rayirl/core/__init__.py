"""What the service and the algorithms agree on: a trial, a method, and the catalogue of methods."""
