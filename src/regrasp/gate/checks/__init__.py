"""The checks: pure functions of a measurement, its peers and the limits."""
