"""One plan for whatever leaves, and the writers and trainers that consume it.

A copy reads an episode from its source once, and takes its steps once. The pass that finds the one schema for all
episodes leaves each in a scratch file (`sources/kept.py`), where packing and verifying find it. Video is not kept
there: verifying compares the copy's packets with the source's own, and decodes only a sample of what the gate has
decoded already (`gate/decoded.py`). Episodes are read again where the scratch space is full, and on Ray, whose nodes
share none. The gate's own pass is separate.
"""
