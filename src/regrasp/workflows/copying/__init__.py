"""The steps of writing a verified copy."""
