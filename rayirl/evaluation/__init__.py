"""Checks of a trained agent: calibration, exact solutions and the choice of a snapshot."""
