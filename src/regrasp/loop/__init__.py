"""`regrasp loop`: rounds of recording, gating, releasing and training."""
