"""The verbs that work on a store, one module for each."""
