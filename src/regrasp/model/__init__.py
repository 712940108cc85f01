"""The vocabulary as types. No I/O."""
