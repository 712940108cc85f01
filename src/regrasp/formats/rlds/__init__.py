"""RLDS and Open X-Embodiment, without TensorFlow."""
