"""Running work in parallel."""
