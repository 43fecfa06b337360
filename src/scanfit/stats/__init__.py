"""Metrics, thresholds, calibration and intervals. NumPy in, no torch."""
