"""Prints the squared error, KL divergence and size of our SDNQ folders and of sdnq's own quantization."""

import json
import sys
from pathlib import Path

import torch
from loading import decoded_weight, load, quantize_with_sdnq, quantized_modules
from transformers import AutoTokenizer

CHUNKS, CONTEXT = 4, 512
source, text, jobs = sys.argv[1:]
ids = torch.tensor(AutoTokenizer.from_pretrained(source)(Path(text).read_text()[:40000]).input_ids[: CHUNKS * CONTEXT])


def log_probabilities(model):
    return model(ids.view(CHUNKS, CONTEXT), logits_to_keep=CONTEXT // 2).logits.float().log_softmax(-1)


def measure(model):
    gaps = (decoded_weight(module) - original.get_parameter(name) for name, module in quantized_modules(model).items())
    return {
        "error": sum(float(gap.square().sum()) for gap in gaps),
        "kl": float((base.exp() * (base - log_probabilities(model))).sum(-1).mean()),
        "bytes": sum(value.nbytes for value in model.parameters()),
    }


def compare(name, recipe, ours):
    return {"name": name, "ours": measure(load(ours)[0]), "theirs": measure(quantize_with_sdnq(source, recipe))}


original = load(source)[0]
base = log_probabilities(original)
print(json.dumps([compare(**job) for job in json.loads(jobs)]))
