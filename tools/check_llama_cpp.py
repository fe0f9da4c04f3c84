"""Checks that unmodified llama.cpp writes the same text under `caulk exec --profile pi5` as without it.

Every module that it hands to the driver under the layer must then pass spirv-val and the Pi 5's own compiler.
FOLDER gets conda-forge's llama.cpp, its shaders (for sweep_shaders.py) and SmolLM2-135M as GGUF files, unless
it has them. That takes micromamba, a C compiler, nm, and PyPI's gguf, huggingface_hub and safetensors.

Usage: tools/drivers/on lavapipe python tools/check_llama_cpp.py FOLDER [--kind Q8_0]... [--tokens N]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Rome is the capital of Italy, and the capital of France is"  # over 8 tokens, for its tiled products
PACKAGES = ("llama.cpp=9222=cpu*", "libstdcxx", "libgcc", "libgomp")
NO_MKL = "void abort(void); void MKL_Set_Num_Threads(int n) {} void cblas_sgemm(void) { abort(); }"
VENDOR_COMPILE = Path(__file__).parent / "drivers/vendor-compile"


def install(folder: Path) -> None:
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "--no-deps", *PACKAGES], check=True
    )
    # Its BLAS back end links to MKL, which is large and which the Vulkan back end never calls.
    mkl = re.findall(rb"libmkl_rt[.\w]*", (folder / "lib/libggml-blas.so").read_bytes())[0].decode()
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "lib" / mkl], input=NO_MKL.encode(), check=True
    )
    path = folder / "lib/libggml-vulkan.so"
    library, symbols = path.read_bytes(), subprocess.check_output(["nm", "-DS", path], text=True)
    (folder / "shaders").mkdir()
    for start, size, name in re.findall(r"^(\w+) (\w+) \w (\w+)_data$", symbols, re.M):
        module = library[int(start, 16) : int(start, 16) + int(size, 16)]
        if module.startswith(b"\x03\x02\x23\x07"):
            (folder / "shaders" / f"{name}.spv").write_bytes(module)


def convert(path: Path, kind: str) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  (it lets NumPy read the bfloat16 weights)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer = (
        json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    out, quantised = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType[kind]
    for add, key in (
        (out.add_context_length, "max_position_embeddings"),
        (out.add_embedding_length, "hidden_size"),
        (out.add_block_count, "num_hidden_layers"),
        (out.add_feed_forward_length, "intermediate_size"),
        (out.add_layer_norm_rms_eps, "rms_norm_eps"),
        (out.add_rope_freq_base, "rope_theta"),
        (out.add_head_count, "num_attention_heads"),
        (out.add_head_count_kv, "num_key_value_heads"),
        (out.add_bos_token_id, "bos_token_id"),
        (out.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])
    vocabulary, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocabulary, key=vocabulary.get))
    out.add_token_types(
        [gguf.TokenType["CONTROL" if at in special else "NORMAL"] for at in range(len(vocabulary))]
    )
    out.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in tokenizer["model"]["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weight, new_name = stored.astype("f"), names.get_name(name, [".weight"])
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not a head's two halves
            weight = weight.reshape(-1, 2, half_head, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        if weight.ndim == 1:
            out.add_tensor(new_name, weight)
        else:
            out.add_tensor(new_name, gguf.quants.quantize(weight, quantised), raw_dtype=quantised)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def generate(command: list[str], **variables: str) -> str:
    environment = (
        os.environ | variables | {"GGML_VK_VISIBLE_DEVICES": "0"}
    )  # or it passes over a CPU's driver
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-3000:]}\n{' '.join(command)} ended with status {done.returncode}")
    print(*re.findall(r"^caulk: .*\n", done.stderr, re.M), sep="", end="")
    return done.stdout.strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kind", action="append", help="by default, Q8_0 and Q4_0")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--prompt", default=PROMPT)
    options = parser.parse_args()
    folder, differences = options.folder.resolve(), 0
    if not (folder / "shaders").exists():
        install(folder)
    with tempfile.TemporaryDirectory() as dump:
        for kind in options.kind or ("Q8_0", "Q4_0"):
            if not (model := folder / f"{kind}.gguf").exists():
                convert(model, kind)
            command = [str(folder / "bin/llama-completion"), "-m", str(model), "-p", options.prompt]
            command += f"-n {options.tokens} --temp 0 -ngl 99 -c 256 -no-cnv --no-warmup".split()
            layer = [sys.executable, "-m", "caulk", "exec", "--profile", "pi5", "--"]
            lowered, native = generate([*layer, *command], CAULK_DUMP=dump), generate(command)
            print(f"{kind} without the layer: {native!r}\n{kind} as on a Pi 5:      {lowered!r}", flush=True)
            differences += native != lowered or native == options.prompt
        modules = sorted(Path(dump).glob("*.spv"))
        for module in modules:
            subprocess.run(["spirv-val", "--target-env", "vulkan1.3", module], check=True)
        print(f"All {len(modules)} modules pass spirv-val.", flush=True)
        return subprocess.run([VENDOR_COMPILE, "pi5", *modules]).returncode or differences


if __name__ == "__main__":
    sys.exit(main())
