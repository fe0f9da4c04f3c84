#!/usr/bin/env python3
"""Measures what `caulk bench minilm` does not: the time to a first result, and memory over many calls."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def feeds(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def once(arguments):
    times = [time.perf_counter()]
    from caulk.onnx import InferenceSession

    times.append(time.perf_counter())
    session = InferenceSession(arguments.model, device=arguments.device)
    times.append(time.perf_counter())
    session.run(None, feeds(128))
    spans = zip(("import", "session", "run"), np.diff([*times, time.perf_counter()]), strict=True)
    print(f"{time.perf_counter() - times[0]:.2f} s:", ", ".join(f"{name} {s:.2f}" for name, s in spans))


def start(arguments):
    """The drivers' own caches are emptied too."""
    with tempfile.TemporaryDirectory() as folder:
        names = "CAULK_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME", "__GL_SHADER_DISK_CACHE_PATH"
        for state in "empty", "warm":
            print(f"first result, {state} cache: ", end="", flush=True)
            command = [sys.executable, __file__, "once", *sys.argv[2:]]
            subprocess.run(command, env=os.environ | dict.fromkeys(names, folder), check=True)


def memory(arguments):
    from caulk.onnx import InferenceSession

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
    actions = {each.__name__: each for each in (start, memory, once)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device")
    parsed = parser.parse_args()
    actions[parsed.action](parsed)
