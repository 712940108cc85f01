"""The data engine for robots that learn from their own mistakes."""
