"""Reading and validating experiment files, and writing a starter file."""
