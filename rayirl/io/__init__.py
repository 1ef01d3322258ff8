"""Paths on a disk or in S3, and versioned file formats."""
