"""Taking episodes into a store, deriving them again, and taking them out of shared files."""
