"""Prints the seconds that sdnq takes to quantize a model and save it."""

import json
import sys
import time

import torch
from loading import quantize_with_sdnq
from transformers import LlamaForCausalLM  # noqa: F401 (transformers imports a model's code on first use)

model, recipe, output, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
start = time.perf_counter()
quantize_with_sdnq(model, json.loads(recipe)).save_pretrained(output)
print(time.perf_counter() - start)
