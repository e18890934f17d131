"""Loads and runs any transformers or diffusers folder, as its users would."""

import json
from pathlib import Path

import diffusers
import sdnq
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
diffusers.logging.set_verbosity_error()
diffusers.utils.logging.disable_progress_bar()
torch.set_grad_enabled(False)


def load(folder, dtype=None, **options):
    """The model, and the keys that its loader missed or did not expect."""
    config = json.loads((Path(folder) / "config.json").read_text())
    if "_class_name" in config:
        model_class = getattr(diffusers, config["_class_name"])
    else:
        model_class = getattr(transformers, config["architectures"][0])
    options |= {"dtype": getattr(torch, dtype)} if dtype else {}
    model, info = model_class.from_pretrained(folder, output_loading_info=True, **options)
    faults = [f"{kind} {key}" for kind in ("missing_keys", "unexpected_keys", "mismatched_keys") for key in info[kind]]
    return model.eval(), faults


def quantized_modules(model):
    return {f"{path}.weight": module for path, module in model.named_modules() if hasattr(module, "sdnq_dequantizer")}


def decoded_weight(module):
    decoder = module.sdnq_dequantizer
    keys = "scale scale_2 scale_zero_point zero_point zero_point_scale zero_point_2 svd_up svd_down".split()
    parts = {key: getattr(module, key) for key in keys}
    return decoder(module.weight, **parts, skip_quantized_matmul=decoder.use_quantized_matmul, dtype=torch.float32)


def weights_of(model):
    """Every parameter that the plain model has, as floats."""
    modules = quantized_modules(model)
    inside = lambda name: not name.endswith("bias") and f"{name.rpartition('.')[0]}.weight" in modules
    plain = {name: value.float() for name, value in model.named_parameters() if not inside(name)}
    return plain | {name: decoded_weight(module).float() for name, module in modules.items()}


def quantize_with_sdnq(folder, recipe):
    return load(folder, quantization_config=sdnq.SDNQConfig(**recipe))[0]


def distance(expected, found):
    return float((expected.double() - found.double()).norm() / expected.double().norm().clamp(min=1e-30))


def largest_distance(expected, found):
    """The name of the tensor that differs most, and by how much."""
    assert expected.keys() == found.keys(), expected.keys() ^ found.keys()
    gaps = {name: distance(value, found[name]) for name, value in expected.items()}
    return max(gaps.items(), key=lambda item: item[1] if item[1] == item[1] else 1e9)


def output_of(model):
    """One forward pass on fixed inputs, with an image wherever the model takes one."""
    generator = torch.Generator().manual_seed(0)
    dtype = model.dtype
    noise = lambda *shape: torch.randn(*shape, generator=generator).to(dtype)
    config, ids = model.config, torch.arange(10, 26)[None]
    if isinstance(model, diffusers.ModelMixin):
        return model(noise(1, 4, 8, 8), 10, noise(1, 4, config.cross_attention_dim)).sample
    if config.model_type == "vit":
        return model(noise(1, 3, 224, 224)).logits
    if config.model_type == "sam":
        return model(noise(1, 3, 64, 64)).pred_masks
    if not hasattr(config, "vision_config"):
        return model(ids, **({"decoder_input_ids": ids} if config.is_encoder_decoder else {}))[0]
    ids[0, 2:6] = config.image_token_id
    if config.model_type != "qwen3_vl":
        return model(ids, pixel_values=noise(1, 3, 32, 32)).logits
    kinds = (ids == config.image_token_id).int()
    grid = torch.tensor([[1, 4, 4]])
    return model(ids, pixel_values=noise(16, 3 * 2 * 8 * 8), image_grid_thw=grid, mm_token_type_ids=kinds).logits
