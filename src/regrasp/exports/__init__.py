"""One plan for whatever leaves, and the writers and trainers that consume it."""
