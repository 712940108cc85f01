"""Rigs: a robot described in a short TOML file, and what that does to its recordings."""
