"""Learned rewards and values, on frozen encoders."""

from importlib.util import find_spec

from regrasp.model.errors import MissingExtraError

if not all(map(find_spec, ("gymnasium", "torch", "transformers", "safetensors", "onnx", "onnxruntime"))):
    raise MissingExtraError("Learning", "learn")
