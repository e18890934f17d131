"""Saves a small random model of each family, and prints transformers' tokens and last logits for it."""

import json
import sys
from pathlib import Path

import torch
from make_tokenizers import TEXT, save_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SIZES = {"vocab_size": 448, "bos_token_id": 0, "eos_token_id": 1}
DECODER = SIZES | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 3000.0} | settings}


SHORT = {"factor": 8.0, "original_max_position_embeddings": 128}
MODELS = {
    "llama": ("llama", "sentencepiece", DECODER | {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": ("llama", "sentencepiece-json", DECODER | rope("linear", factor=4.0)),
    "llama3": (
        "llama",
        "llama-bpe",
        DECODER | rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **SHORT) | {"tie_word_embeddings": True},
    ),
    "mistral": ("mistral", "tekken", DECODER | {"head_dim": 32}),
    "qwen2": ("qwen2", "qwen2", DECODER | rope("yarn", **SHORT)),
    "qwen2-yarn-factor": ("qwen2", "qwen2", DECODER | rope("yarn", attention_factor=0.8, **SHORT)),
    "qwen3": ("qwen3", "qwen2", DECODER | rope("default") | {"head_dim": 32, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", "gpt-2", SIZES | {"n_embd": 64, "n_inner": 96, "n_layer": 2, "n_head": 4}),
}


@torch.no_grad()
def answer(model, text, ids):
    return {"text": text, "ids": ids, "logits": model.eval()(torch.tensor([ids])).logits[0, -1].tolist()}


@torch.no_grad()
def make(folder, model_type, tokenizer, settings):
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings))
    # Default norms and biases are ones and zeros, which would hide a tensor in the wrong place.
    for name, parameter in model.named_parameters():
        is_norm = parameter.dim() == 1 and name.endswith("weight")
        parameter.normal_(1 if is_norm else 0, 0.3 if parameter.dim() == 1 else 0.15)
    model.save_pretrained(folder, max_shard_size="200KB")
    return answer(model, *save_tokenizer(folder, tokenizer))


root, real = Path(sys.argv[1]), sys.argv[2]
answers = {name: make(root / name, *recipe) for name, recipe in MODELS.items()}
real_model = AutoModelForCausalLM.from_pretrained(real, dtype=torch.float32)
answers["real"] = answer(real_model, TEXT, AutoTokenizer.from_pretrained(real)(TEXT).input_ids)
print(json.dumps(answers))
