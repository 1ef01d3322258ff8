"""The sweep folder, and the results and reports that are read from it."""
