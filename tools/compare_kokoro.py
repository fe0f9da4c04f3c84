#!/usr/bin/env python3
"""Shows where Kokoro's audio departs from onnxruntime's: at the phase of its short-time Fourier transform."""

import argparse

import numpy as np
import onnx
import onnxruntime

from caulk.onnx import InferenceSession

PITCH = "/decoder/decoder/Unsqueeze_output_0"
PHASE = "/decoder/decoder/generator/Where_1_output_0"
TOKENS = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]


def by_onnxruntime(model, feeds, is_optimised=True):
    options = onnxruntime.SessionOptions()
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def report(title, results, expected):
    audio, pitch = (
        np.linalg.norm(results[at] - expected[at]) / np.linalg.norm(expected[at]) for at in (0, 1)
    )
    wrapped = np.mean(abs(results[2] - expected[2]) > np.pi)
    print(f"{title}: pitch {pitch:.1e}, phases across the cut {wrapped:.1%}, audio {audio:.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="onnx/model.onnx of onnx-community/Kokoro-82M-v1.0-ONNX")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    model = onnx.load(arguments.model)
    pitch, phase = (
        onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in (PITCH, PHASE)
    )
    model.graph.output.extend([pitch, phase])
    style = np.random.default_rng(0).standard_normal((1, 256)) / 10
    feeds = {"input_ids": np.int64([TOKENS]), "style": np.float32(style), "speed": np.float32([1])}
    theirs, ours = (
        by_onnxruntime(model, feeds),
        InferenceSession(model, device=arguments.device).run(None, feeds),
    )
    report("onnxruntime, unoptimised", by_onnxruntime(model, feeds, is_optimised=False), theirs)
    report("Caulk", ours, theirs)
    model.graph.node.remove(next(node for node in model.graph.node if PHASE in node.output))
    model.graph.input.append(phase)
    report("Caulk, with the same phases in both", ours, by_onnxruntime(model, feeds | {PHASE: ours[2]}))


if __name__ == "__main__":
    main()
