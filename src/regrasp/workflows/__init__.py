"""The public verbs. Each is a page that reads from top to bottom, with no rules of its own."""
