"""For each pair of folders: what the loader says of the first, and how far its output is from the second's."""

import json
import sys

from loading import distance, load, output_of


def compare(folder, reference):
    try:
        model, faults = load(folder)
        return {"faults": faults, "gap": distance(output_of(load(reference)[0]), output_of(model))}
    except Exception as error:
        return {"faults": [repr(error)[:500]]}


print(json.dumps([compare(*pair) for pair in json.loads(sys.argv[1])]))
