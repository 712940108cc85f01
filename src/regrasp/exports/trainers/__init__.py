"""What each trainer wants of an export. A new one is a file here and a line in `registry`, or a plug-in."""
