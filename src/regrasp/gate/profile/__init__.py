"""Learning the robot once: what each channel and camera is, in units of its own."""
