"""Small reference policies: one file for each way of learning."""
