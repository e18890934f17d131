"""Saves a small random model for each way that a loader's modules differ from what the files suggest."""

import json
import sys
from pathlib import Path

import diffusers
import torch
import transformers as hf
from loading import load
from make_tokenizers import save_tokenizer

TEXT = {
    "vocab_size": 448,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
}
TOWER = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 32, "patch_size": 16}
SIGLIP = TOWER | {"model_type": "siglip_vision_model", "intermediate_size": 4304}
QWEN_TOWER = {"depth": 2, "hidden_size": 128, "intermediate_size": 256, "num_heads": 4, "patch_size": 8}
QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5], "mrope_interleaved": True}
SAM_PARTS = {
    "vision_config": TOWER | {"image_size": 64, "output_channels": 128, "num_pos_feats": 64, "mlp_dim": 128},
    "prompt_encoder_config": {"hidden_size": 128, "image_size": 64},
    "mask_decoder_config": {"hidden_size": 128, "mlp_dim": 128, "iou_head_hidden_dim": 128},
}
MODELS = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)),
    "deep": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT | {"num_hidden_layers": 26, "intermediate_size": 128})),
    "llava": lambda: hf.LlavaForConditionalGeneration(
        hf.LlavaConfig(vision_config=SIGLIP, text_config=TEXT | {"model_type": "llama"}, image_token_index=5, vision_feature_select_strategy="full")
    ),
    "gemma3": lambda: hf.Gemma3ForConditionalGeneration(
        hf.Gemma3Config(text_config=TEXT, vision_config=SIGLIP | {"vision_use_head": False}, mm_tokens_per_image=4, image_token_index=5)
    ),
    "qwen3-vl": lambda: hf.Qwen3VLForConditionalGeneration(
        hf.Qwen3VLConfig(
            text_config=TEXT | {"rope_parameters": QWEN_ROPE},
            vision_config=QWEN_TOWER | {"out_hidden_size": 128, "deepstack_visual_indexes": [0]},
            image_token_id=5,
        )
    ),
    "moe": lambda: hf.Qwen2MoeForCausalLM(
        hf.Qwen2MoeConfig(**TEXT, num_experts=4, moe_intermediate_size=128, shared_expert_intermediate_size=256)
    ),
    "sam": lambda: hf.SamModel(hf.SamConfig(**SAM_PARTS)),
}


def randomized(model):
    for name, parameter in model.named_parameters():
        is_norm = parameter.dim() == 1 and name.endswith("weight")
        parameter.normal_(1 if is_norm else 0, 0.1 if parameter.dim() == 1 else 0.04)
    return model.to(torch.bfloat16)


def pipeline(tokenizer):
    blocks = {"down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"], "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"]}
    unet = diffusers.UNet2DConditionModel(8, **blocks, block_out_channels=[128, 128], layers_per_block=1, cross_attention_dim=128)
    text = hf.CLIPTextModel(hf.CLIPTextConfig(**TEXT, bos_token_id=0, eos_token_id=1))
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    parts = [randomized(diffusers.AutoencoderKL()), randomized(text), tokenizer, randomized(unet), scheduler]
    return diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)


root = Path(sys.argv[1])
torch.manual_seed(1)
for name, make in MODELS.items():
    randomized(make()).save_pretrained(root / name, max_shard_size="2MB")
    save_tokenizer(root / name, "qwen2")
tokenizer = hf.AutoTokenizer.from_pretrained(root / "llama", pad_token="<|endoftext|>", model_max_length=16)
pipeline(tokenizer).save_pretrained(root / "pipeline")
print(json.dumps({name: load(root / name)[1] for name in MODELS}))
