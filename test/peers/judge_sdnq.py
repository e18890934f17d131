"""Loads our SDNQ folders with sdnq, and holds each against our decoder and against sdnq's own quantization."""

import json
import sys
import traceback
from pathlib import Path

import diffusers
import torch
from loading import distance, largest_distance, load, output_of, quantize_with_sdnq, quantized_modules, weights_of
from safetensors.torch import save_file


def stored_bytes(model):
    return sum(value.nbytes for value in model.parameters())


def squared_errors(original, weights, names):
    return {name: float((original[name].double() - weights[name]).square().sum()) for name in names}


def judge_model(source, ours, decoded, recipe, dtypes, theirs=None):
    plain = load(decoded, "float32")[0]
    expected = output_of(plain)
    verdict = {"faults": [], "outputGaps": {}}
    for dtype in dtypes:
        model, faults = load(ours, dtype)
        verdict["faults"] += faults
        verdict["outputGaps"][dtype or "default"] = distance(expected, output_of(model))
    verdict["decoderGap"] = largest_distance(weights_of(plain), weights_of(load(ours, "float32")[0]))

    original, model, peer = weights_of(load(source)[0]), load(ours)[0], quantize_with_sdnq(source, recipe)
    verdict["leftOut"] = sorted(quantized_modules(peer).keys() - quantized_modules(model).keys())
    verdict["sizeRatio"] = stored_bytes(model) / stored_bytes(peer)
    shared = quantized_modules(peer).keys() & quantized_modules(model).keys()
    verdict["errors"] = {
        side: squared_errors(original, weights_of(one), shared) for side, one in (("ours", model), ("theirs", peer))
    }
    if theirs:
        peer.save_pretrained(theirs)
        values = {name: value.contiguous().clone() for name, value in weights_of(peer).items()}
        save_file(values, f"{theirs}.expected.safetensors")
    return verdict


def judge_pipeline(ours, decoded):
    def image(folder):
        pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=torch.float32)
        pipeline.set_progress_bar_config(disable=True)
        generator = torch.Generator().manual_seed(0)
        return pipeline("a ferry", num_inference_steps=2, output_type="pt", generator=generator).images

    return {"imageGap": distance(image(decoded), image(ours))}


def judge(job):
    try:
        return judge_model(**job) if "recipe" in job else judge_pipeline(**job)
    except Exception:
        return {"failure": traceback.format_exc()[-1500:]}


print(json.dumps({name: judge(job) for name, job in json.loads(Path(sys.argv[1]).read_text()).items()}))
