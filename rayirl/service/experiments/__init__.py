"""The experiment file: reading it, its keys, and writing a first one."""
