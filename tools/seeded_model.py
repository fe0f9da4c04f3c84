#!/usr/bin/env python3
"""Takes a model's graph to a machine that cannot receive its weights.

    tools/seeded_model.py strip MODEL.onnx SMALL.graph    keeps each large weight's mean and deviation only
    tools/seeded_model.py fill SMALL.graph MODEL.onnx     draws the weights from a seed

Nodes, names, shapes and small constants stay as they were.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

LARGEST_KEPT = 2048
MARK = "seeded-1 "


def strip(model):
    for tensor in model.graph.initializer:
        data = numpy_helper.to_array(tensor)
        if data.size > LARGEST_KEPT and (data.dtype.kind == "f" or data.dtype.name in ("int8", "uint8")):
            statistics = MARK + json.dumps([float(data.mean(dtype="f8")), float(data.std(dtype="f8"))])
            tensor.CopyFrom(
                onnx.TensorProto(
                    name=tensor.name, dims=data.shape, data_type=tensor.data_type, doc_string=statistics
                )
            )


def fill(model):
    generator = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.doc_string.startswith(MARK):
            mean, deviation = json.loads(tensor.doc_string.removeprefix(MARK))
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            data = generator.standard_normal(tuple(tensor.dims), np.float32) * deviation + mean
            if dtype.kind != "f":
                data = data.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            tensor.CopyFrom(numpy_helper.from_array(data.astype(dtype), tensor.name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["strip", "fill"])
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    arguments = parser.parse_args()
    loaded = onnx.load(arguments.source, format="protobuf")
    {"strip": strip, "fill": fill}[arguments.action](loaded)
    arguments.destination.parent.mkdir(parents=True, exist_ok=True)
    arguments.destination.write_bytes(loaded.SerializeToString())
