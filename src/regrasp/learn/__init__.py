"""Learned rewards and values, on frozen encoders.

The models see only embeddings and what is known of each attempt. Scores and advantages go back as annotation sets, so
exports need no PyTorch. Each stretch of training and each attempt has a seed of its own, so resuming needs no
generator's state.
"""

from importlib.util import find_spec

from regrasp.model.errors import MissingExtraError

if not all(map(find_spec, ("gymnasium", "torch", "transformers", "safetensors", "onnx", "onnxruntime"))):
    raise MissingExtraError("Learning", "learn")
