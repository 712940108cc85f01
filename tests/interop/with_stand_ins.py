"""Tiny models in folders named as those on the Hub, which lerobot finds first, so that training needs no download."""

import torch
import transformers
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from tokenizers import Tokenizer, models

PLANTED_BIAS = 0.25
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer(**special):
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?", extra_special_tokens=special)


def write_stand_ins():
    """Into the working folder. SmolVLA's base has its own names for cameras, as the real one does."""
    clip, vlm, base = "openai/clip-vit-base-patch16", SmolVLAConfig.vlm_model_name, "lerobot/smolvla_base"
    transformers.CLIPTextModel(transformers.CLIPTextConfig(**SMALL)).save_pretrained(clip)
    tokenizer().save_pretrained(clip)

    text = {**SMALL, "model_type": "llama", "vocab_size": 16, "num_key_value_heads": 2, "head_dim": 16}
    vision = {**SMALL, "image_size": 512, "patch_size": 128}
    config = transformers.SmolVLMConfig(text_config=text, vision_config=vision, pad_token_id=0)
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(vlm)
    tokens = tokenizer(**{f"{name}_token": f"<{name}>" for name in ("image", "fake_image", "global_image")})
    pictures, videos = transformers.SmolVLMImageProcessor(), transformers.SmolVLMVideoProcessor()
    transformers.SmolVLMProcessor(pictures, tokens, videos).save_pretrained(vlm)

    inputs = {"observation.images.camera1": PolicyFeature(FeatureType.VISUAL, (3, 256, 256))}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (6,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (6,))}
    policy = SmolVLAPolicy(
        SmolVLAConfig(input_features=inputs, output_features=outputs, load_vlm_weights=True, device="cpu")
    )
    torch.nn.init.constant_(policy.model.state_proj.bias, PLANTED_BIAS)
    for part in (policy, *make_pre_post_processors(policy.config)):
        part.save_pretrained(base)
