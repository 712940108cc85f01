"""The commands of the recovery loop."""
