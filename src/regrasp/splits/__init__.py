"""Parts that do not leak, and the scenes and sessions that they can be made by."""
