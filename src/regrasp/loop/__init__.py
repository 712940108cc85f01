"""`regrasp loop`: rounds of recording, gating, releasing and training.

Each step of a round first looks for its own result, so `loop.json` may lag behind.
"""
