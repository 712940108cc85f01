"""Models of how a robot and its cameras usually behave, fitted to an episode's peers."""
