"""The gate: measure each episode, build a reference from its peers, judge."""
