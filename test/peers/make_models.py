"""Saves a small random model of each family, and prints transformers' tokens and last logits for it."""

import copy
import json
import sys
import traceback
from pathlib import Path

import torch
import transformers
from family_models import MODELS
from make_tokenizers import TEXT, save_tokenizer
from safetensors.torch import load_file, save_file

torch.set_grad_enabled(False)
PREPROCESSOR = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4], "size": {"longest_edge": 56}}


def answer(model, text, ids):
    if model.config.model_type == "bert":
        values = model.eval().bert(torch.tensor([ids])).last_hidden_state[0].flatten()
    else:
        values = model.eval()(input_ids=torch.tensor([ids])).logits[0, -1]
    return {"text": text, "ids": ids, "logits": values.tolist()}


def next_token_layer(tensors, last, layer, own):
    """A copy of the last layer, and the tensors around it, for the layer that transformers does not have."""
    copied = {layer + name.removeprefix(last): value.clone() for name, value in tensors.items() if name.startswith(last)}
    return tensors | copied | {f"{name}.weight": torch.randn(64) if "norm" in name else torch.randn(64, 128) for name in own}


QWEN_NEXT = [f"mtp.{name}" for name in ("fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")]
GLM_NEXT = [f"model.layers.2.{name}" for name in ("eh_proj", "enorm", "hnorm", "shared_head.norm")]
# Where the published checkpoints differ from what transformers saves today.
AS_PUBLISHED = {
    "gemma3": lambda tensors: {name.replace("vision_tower.", "vision_tower.vision_model."): value for name, value in tensors.items()},
    "qwen3vlmoe": lambda tensors: {name: value.mT if ".experts." in name else value for name, value in tensors.items()},
    "qwen35": lambda tensors: next_token_layer(tensors, "model.language_model.layers.3.", "mtp.layers.0.", QWEN_NEXT),
    "glm4moe": lambda tensors: next_token_layer(tensors, "model.layers.1.", "model.layers.2.", GLM_NEXT),
}


def resave(folder, change):
    tensors = {name: value.clone() for path in folder.glob("*.safetensors") for name, value in load_file(path).items()}
    for path in list(folder.glob("model*.safetensors*")):
        path.unlink()
    save_file({name: value.contiguous() for name, value in change(tensors).items()}, folder / "model.safetensors")


def make(folder, class_name, tokenizer, settings):
    torch.manual_seed(1)
    model_class = getattr(transformers, class_name)
    model = model_class._from_config(model_class.config_class(**copy.deepcopy(settings)), attn_implementation="eager")
    # Default norms and biases are ones and zeros, which would hide a tensor in the wrong place.
    spread = 0.15 if len(model.state_dict()) < 100 else 0.05
    for name, value in model.state_dict().items():
        is_gain = "norm" in name and "bias" not in name or name.endswith(("ln_1.weight", "ln_2.weight", "ln_f.weight", "scale", "scalar"))
        value.normal_(1 if is_gain else 0, 0.2 if value.dim() == 1 else spread)
    model.save_pretrained(folder, max_shard_size="200KB", save_original_format=folder.name != "qwen35moe")
    if folder.name in AS_PUBLISHED:
        resave(folder, AS_PUBLISHED[folder.name])
    if "vision_config" in settings:
        (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    return answer(model, *save_tokenizer(folder, tokenizer))


def attempt(name):
    try:
        return make(root / name, *MODELS[name])
    except Exception:
        return {"failure": traceback.format_exc()[-800:]}


root, real = Path(sys.argv[1]), sys.argv[2]
answers = {name: attempt(name) for name in MODELS}
real_model = transformers.AutoModelForCausalLM.from_pretrained(real, dtype=torch.float32)
answers["real"] = answer(real_model, TEXT, transformers.AutoTokenizer.from_pretrained(real)(TEXT).input_ids)
print(json.dumps(answers))
