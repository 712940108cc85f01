"""Recording episodes from a control loop.

The recorder's calls only copy and queue, and one thread encodes, writes and syncs. `formats/control.py` turns the
takeovers of any convention into spans, which ingest saves as the set `recorded`. An export makes columns from the spans
again, after resampling.
"""
