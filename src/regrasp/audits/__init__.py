"""The parts of `regrasp audit`. Each is a pure function of what the store knows."""
