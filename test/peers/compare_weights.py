"""Loads each plain folder, and prints the tensor that is furthest from those in the file paired with it."""

import json
import sys

from loading import largest_distance, load, weights_of
from safetensors.torch import load_file


def compare(folder, expected):
    model, faults = load(folder, "float32")
    return {"faults": faults, "gap": largest_distance(load_file(expected), weights_of(model))}


print(json.dumps({name: compare(*pair) for name, pair in json.loads(sys.argv[1]).items()}))
