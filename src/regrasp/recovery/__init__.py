"""Takeovers, phases, signals and rewards."""
