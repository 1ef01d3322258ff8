"""Evaluating a model: on episodes, against exact solutions, and for its calibration."""
