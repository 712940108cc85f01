"""The formats that a copy can have. A new one is a file here and a line in `registry`, or a plug-in."""
