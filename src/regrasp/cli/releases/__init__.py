"""The commands that choose, freeze and account for training data."""
