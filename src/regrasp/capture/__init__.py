"""Recording episodes from a control loop."""
