"""llama.cpp as a peer, where `llama-bench` is on the PATH and the gguf package is installed."""

import importlib.util
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np

from caulk._bench.llama import EPSILON, Llama
from caulk._errors import CaulkError

_DISTINCT_ROWS = 64


def is_installed() -> bool:
    return bool(shutil.which("llama-bench") and importlib.util.find_spec("gguf"))


def seconds(model: Llama, folder: Path, prompt: int, steps: int) -> tuple[float, float]:
    """For the prompt, and for the steps after it: each the better of with and without flash attention."""
    path = folder / "model.gguf"
    _write(model, path)
    times = []
    for sizes in (("-p", prompt, "-n", 0), ("-p", 0, "-n", steps, "-d", prompt)):
        command = ["llama-bench", "-m", path, "-ngl", 99, "-fa", "0,1", "-o", "json", *sizes]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            raise CaulkError(f"llama-bench failed: {done.stderr.strip()[-400:]}")
        runs = json.loads(done.stdout)
        if not all("Vulkan" in each["backends"] and each["gpu_info"] for each in runs):
            raise CaulkError("this llama-bench does not run on Vulkan")
        times.append(min(float(np.median(each["samples_ns"])) for each in runs) * 1e-9)
    return times[0], times[1]


def _write(model: Llama, path: Path) -> None:
    """The same shape, in F16 or Q4_0, with other random weights."""
    import gguf

    file, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    kind = gguf.GGMLQuantizationType["Q4_0" if model.is_packed else "F16"]
    file.add_context_length(model.context)
    file.add_embedding_length(model.width)
    file.add_feed_forward_length(model.hidden)
    file.add_block_count(model.layers)
    file.add_head_count(model.heads)
    file.add_head_count_kv(model.key_heads)
    file.add_layer_norm_rms_eps(EPSILON)
    file.add_vocab_size(model.vocabulary)
    file.add_tokenizer_model("none")
    width, narrow = model.width, model.key_heads * model.depth
    in_layer = {
        "attn_q": (width, width),
        "attn_k": (narrow, width),
        "attn_v": (narrow, width),
        "attn_output": (width, width),
        "ffn_gate": (model.hidden, width),
        "ffn_up": (model.hidden, width),
        "ffn_down": (width, model.hidden),
    }
    matrices = {f"blk.{at}.{name}": shape for at in range(model.layers) for name, shape in in_layer.items()}
    for name, (rows, columns) in {"token_embd": (model.vocabulary, width), **matrices}.items():
        some = gguf.quants.quantize(
            random.standard_normal((_DISTINCT_ROWS, columns), np.float32) * 0.02, kind
        )
        file.add_tensor(f"{name}.weight", np.resize(some, (rows, some.shape[1])), raw_dtype=kind)
    norms = (f"blk.{at}.{name}_norm" for at in range(model.layers) for name in ("attn", "ffn"))
    for name in ("output_norm", *norms):
        file.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
