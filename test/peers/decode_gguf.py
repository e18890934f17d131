"""Prints each tensor's relative error from the first file's, as llama.cpp's Python package decodes them."""

import json
import sys

import gguf
import numpy


def tensors(path):
    known = (tensor for tensor in gguf.GGUFReader(path).tensors if tensor.tensor_type.name != "Q1_0")
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in known}


def errors(original, path):
    norm = numpy.linalg.norm
    return {name: float(norm(values - original[name]) / norm(original[name])) for name, values in tensors(path).items()}


source = tensors(sys.argv[1])
print(json.dumps([errors(source, path) for path in sys.argv[2:]]))
