"""Tables that people keep in spreadsheets: CSV, TSV, JSON Lines and xlsx."""
