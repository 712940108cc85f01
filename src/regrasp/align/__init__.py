"""Clocks and resampling."""
