"""Objects, the log and the catalog."""

MARKER = "regrasp-store.json"  # Here, so that asking whether a folder is a store imports nothing heavy.
