"""A folder or a store, opened as the same kind of thing: entries and their schema."""
