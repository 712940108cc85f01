"""`regrasp policy`: training, recording, evaluating and fine-tuning."""
