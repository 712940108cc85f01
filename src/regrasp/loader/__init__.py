"""Training batches, straight from recordings."""
