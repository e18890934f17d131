"""Saves a folder of our Hessians as quip-sharp does: centred, divided by the count, and beside a mean."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

source, out = map(Path, sys.argv[1:])
# The last file is the head's, which quip-sharp does not save.
for layer, file in enumerate(sorted(source.glob("layer-*.safetensors"))[:-1]):
    stored = load_file(file)
    for role, name in {"attn_q": "qkv", "attn_output": "o", "ffn_up": "up", "ffn_down": "down"}.items():
        sums, count = (stored[f"blk.{layer}.{role}.weight.{part}"][0] for part in ("sums", "counts"))
        width = int((2 * len(sums)) ** 0.5)
        rows, columns = torch.tril_indices(width, width)
        mean = (sums / count)[rows == columns].sqrt() / 2
        saved = {"flatH": sums / count - mean[rows] * mean[columns], "mu": mean, "n": width, "ct": int(count)}
        torch.save(saved, out / f"{layer}_{name}.pt")
print("null")
