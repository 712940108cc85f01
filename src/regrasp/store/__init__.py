"""Objects, the log and the catalog."""
