"""Calls a checkout of quip-sharp on the CPU, with its CUDA imports stubbed: to time it, or to decode our files."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file

checkout, verb, *arguments = sys.argv[1:]
for name in ("glog", "quiptools_cuda", "fast_hadamard_transform", "datasets", "lm_eval", "lm_eval.base", "primefac"):
    sys.modules[name] = MagicMock()
for name in ("finetune", "graph_wrapper", "lm_eval_adaptor", "shard_model", "unsafe_import"):
    sys.modules[f"lib.utils.{name}"] = MagicMock(__all__=[])
sys.path.insert(0, checkout)
torch.set_grad_enabled(False)

from lib import utils  # noqa: E402
from lib import codebook  # noqa: E402
from lib.algo import quip  # noqa: E402

DEFAULTS = dict(
    sigma_reg=0.01, sigma_reg2=0.01, incoh_mode="had", lora_rank=0, scale_override=-1, resid_scale_override=-1,
    quip_tune_iters=10, use_fp64=False, full_svd=False, no_use_buffered=False, rescale_WH=False, lowmem_ldlq=False,
)
PARTS = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "upgate_proj": ["up_proj", "gate_proj"]}


def quantize(model, hessians, threads):
    """The seconds and the proxy error of its defaults on the first layer's down matrix."""
    torch.set_num_threads(int(threads))
    weights = load_file(f"{model}/model.safetensors")["model.layers.0.mlp.down_proj.weight"].float()
    weights /= weights.square().mean().sqrt()
    width = weights.shape[1]
    sums = load_file(f"{hessians}/layer-000.safetensors")["blk.0.ffn_down.weight.sums"][0]
    hessian = utils.regularize_H(utils.flat_to_sym(sums, width), width, DEFAULTS["sigma_reg"])
    book = codebook.get_codebook("E8P12")
    start = time.perf_counter()
    rounded, _ = quip.quantize(hessian, weights, 0, book, SimpleNamespace(**DEFAULTS), "cpu")
    seconds = time.perf_counter() - start
    errors = rounded.float() - weights
    energy = lambda rows: float((rows @ hessian * rows).sum())
    return {"seconds": seconds, "proxyError": energy(errors) / energy(weights)}


def untile(words, rows, columns):
    """One stage's 16-bit indices, from its words."""
    row, group = torch.meshgrid(torch.arange(rows), torch.arange(columns // 8), indexing="ij")
    word = words.flatten()[((row // 16 * (columns // 64) + group // 8) * 8 + row // 2 % 8) * 4 + group // 2 % 4]
    slot = row % 2 + 2 * (group % 2)
    return (word >> 8 * slot & 255) << 8 | sum((word >> 32 + 4 * bit + slot & 1) << bit for bit in range(8))


def codewords(book, packed, columns):
    """Its unpacking is in CUDA, so the indices are found here, and its packer must give our words back from them."""
    rows, bits = len(packed), 64 * packed.shape[1] // columns
    indices = untile(packed[:, : columns // 32], rows, columns)
    values = book.grid[indices].float()
    if bits > 2:
        rest = packed[:, columns // 32 :].contiguous()
        second = untile(rest, rows, columns) if bits == 4 else rest.view(torch.uint8).long()
        values += (book.grid if bits == 4 else book.e81b_grid)[second].float() / book.opt_resid_scale
        indices = indices << 16 | second
    assert torch.equal(book.maybe_pack_idxs(indices).view(packed.shape), packed)
    return values.view(rows, columns)


def decode(folder, plain):
    """The largest relative distance between its decoding of a module and our decompressed weights."""
    settings = json.loads(Path(folder, "config.json").read_text())["quip_params"]
    book = codebook.get_codebook(settings["codebook"])
    stored, ours = load_file(f"{folder}/model.safetensors"), load_file(f"{plain}/model.safetensors")
    worst = 0.0
    for path in (name.removesuffix(".Qidxs") for name in stored if name.endswith(".Qidxs")):
        part = lambda key: stored.get(f"{path}.{key}", torch.ones(1)).float()
        assert int(part("codebook_id")) == codebook.get_id(settings["codebook"])
        values = codewords(book, stored[f"{path}.Qidxs"], len(part("SU"))) * part("Wscale")
        arguments = SimpleNamespace(**DEFAULTS | {"rescale_WH": settings["rescale_WH"]})
        theirs = quip.incoherence_process(values, part("SU"), part("SV"), part("scaleWH"), arguments)
        parent, _, name = path.rpartition(".")
        matrices = [ours[f"{parent}.{own}.weight"] for own in PARTS.get(name, [name])]
        expected = torch.cat([matrix / scale for matrix, scale in zip(matrices, part("fuse_scales"), strict=True)])
        worst = max(worst, float((theirs - expected).norm() / expected.norm()))
    return worst


def factors(ours):
    """Whether each of our Hadamard matrices has the signs of its own."""
    pairs = json.loads(Path(ours).read_text()).items()
    return all(torch.equal(utils.get_hadK(int(size))[0].flatten(), torch.tensor(entries).sign()) for size, entries in pairs)


def check(matrices, *folders):
    assert factors(matrices)
    return [decode(folder, f"{folder}-plain") for folder in folders]


print(json.dumps({"quantize": quantize, "check": check}[verb](*arguments)))
