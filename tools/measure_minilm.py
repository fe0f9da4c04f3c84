#!/usr/bin/env python3
"""Measures MiniLM's memory over many calls of changing lengths."""

import argparse
import os
import time
from pathlib import Path

import numpy as np

from caulk.onnx import InferenceSession


def feeds(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def memory(arguments):
    session, held = InferenceSession(arguments.model, device=arguments.device), {}
    driver = session.device._queue.driver
    allocate, free = driver.allocate, driver.free

    def counted_allocate(size):
        block = allocate(size)
        held[id(block)] = size
        return block

    driver.allocate, driver.free = counted_allocate, lambda block: (held.pop(id(block), 0), free(block))
    began = time.perf_counter()
    for call, length in enumerate(np.random.default_rng(0).integers(1, 129, 1000).tolist(), 1):
        session.run(None, feeds(length))
        if call % 200 == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            sizes = f"host {resident >> 20} MiB, device {sum(held.values()) >> 20} MiB"
            print(f"{call} calls, {time.perf_counter() - began:.1f} s: {sizes}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device")
    memory(parser.parse_args())
