"""Objects, the log and the catalog."""

from regrasp.model.files import STORE_MARKER

MARKER = STORE_MARKER  # Here, so that asking whether a folder is a store imports nothing heavy.
