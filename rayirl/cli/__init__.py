"""The `rayirl` command."""
