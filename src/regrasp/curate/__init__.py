"""Choosing episodes."""
