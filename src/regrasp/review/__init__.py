"""`regrasp review`: what the review app reads, and the decisions that it saves."""
