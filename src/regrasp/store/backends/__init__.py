"""Where a store's bytes live. `tests/store/test_backends.py` is the contract that each backend must pass."""
