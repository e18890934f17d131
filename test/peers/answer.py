"""Prints transformers' tokens and last logits for each folder and its text."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast


@torch.no_grad()
def answer(folder, text):
    ids = PreTrainedTokenizerFast.from_pretrained(folder)(text).input_ids
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return {"ids": ids, "logits": model(torch.tensor([ids])).logits[0, -1].tolist()}


print(json.dumps([answer(*pair) for pair in json.loads(sys.argv[1]).items()]))
