#!/usr/bin/env python3
"""Exports resnet18 and distilgpt2 with `torch.onnx.export`, for tests/onnx/test_models.py.

    tools/export_models.py FOLDER

Each is written by both of PyTorch's exporters. Needs torch, timm, transformers and onnxscript.
"""

import sys
from pathlib import Path

import timm
import torch
from transformers import AutoModelForCausalLM


class Logits(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, input_ids, attention_mask):
        return self.network(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


def export(network, examples, axes, path):
    names = {"input_names": list(examples), "output_names": ["logits"]}
    arguments = network.eval(), tuple(examples.values())
    free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in examples)
    torch.onnx.export(*arguments, f"{path}.onnx", dynamo=True, dynamic_shapes=free, **names)
    free = dict.fromkeys(examples, axes)
    torch.onnx.export(*arguments, f"{path}-script.onnx", dynamo=False, dynamic_axes=free, **names)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    export(resnet, {"image": torch.randn(2, 3, 224, 224)}, {0: "batch"}, folder / "resnet18")
    gpt = Logits(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))
    text = {"input_ids": torch.randint(1000, (2, 9)), "attention_mask": torch.ones(2, 9, dtype=torch.int64)}
    export(gpt, text, {0: "batch", 1: "length"}, folder / "distilgpt2")
