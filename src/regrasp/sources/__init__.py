"""A folder or a store, opened as the same kind of thing: entries and their schema.

A rate, a cut and a rig wrap the episodes that a reader lists, and the ID hashes the episode from before the rig.
`align/pooling.py` plans a copy by running empty episodes through the real steps, so it refuses before anything is read.
"""
