"""Llama-shaped models with seeded weights, written as onnxruntime-genai's builder writes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

BLOCK = 32  # weights that share a scale, in 4 bits
EPSILON = 1e-5
_POOL = 1_000_003  # random numbers, which larger matrices repeat; a prime, so that no rows are alike


@dataclass(frozen=True)
class Llama:
    name: str
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int
    dtype: str = "float16"
    is_packed: bool = False  # in 4 bits
    context: int = 4096

    @property
    def depth(self) -> int:
        return self.width // self.heads

    @property
    def label(self) -> str:
        return f"{self.name} {'4-bit' if self.is_packed else self.dtype}"

    def shapes(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Of each matrix, as (outputs, inputs). The embedding also gives the logits."""
        yield "embedding", (self.vocabulary, self.width)
        for layer in range(self.layers):
            yield f"{layer}.qkv", ((self.heads + 2 * self.key_heads) * self.depth, self.width)
            yield f"{layer}.out", (self.width, self.width)
            yield f"{layer}.gate", (self.hidden, self.width)
            yield f"{layer}.up", (self.hidden, self.width)
            yield f"{layer}.down", (self.width, self.hidden)

    def weights(self) -> Iterator[tuple[str, list[NDArray[Any]]]]:
        """Each matrix; or its codes, two to a byte, and their scales."""
        random = np.random.default_rng(0)
        normal, codes = random.standard_normal(_POOL), random.integers(1, 16, (2, _POOL), np.uint8)
        for name, (rows, columns) in self.shapes():
            shift, blocks = int(random.integers(_POOL)), columns // BLOCK
            if not self.is_packed:
                values = np.roll(normal / columns**0.5, shift).astype(self.dtype)
                yield name, [np.resize(values, (rows, columns))]
                continue
            scales = random.uniform(0.8, 1.2, (rows, blocks)) / (4.3 * columns**0.5)
            pairs = np.roll(codes[0] | codes[1] << 4, shift)
            yield name, [np.resize(pairs, (rows, blocks, BLOCK // 2)), scales.astype(self.dtype)]

    def rotations(self) -> list[NDArray[Any]]:
        angles = np.arange(self.context)[:, None] * 10000.0 ** (-np.arange(0, self.depth, 2) / self.depth)
        return [np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)]

    def write(self, folder: Path) -> Path:
        with (folder / "model.onnx.data").open("wb") as data:
            graph = _Graph(self, data).build()
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
        return folder / "model.onnx"


SMALL = Llama("135M", 576, 1536, 30, 9, 3, 49152)
LARGE = Llama("1B", 2048, 8192, 16, 32, 8, 128256)


class _Graph:
    def __init__(self, model: Llama, data: BinaryIO) -> None:
        self._model, self._data, self._shapes = model, data, dict(model.shapes())
        self._nodes: list[onnx.NodeProto] = []
        self._stored: list[onnx.TensorProto] = []

    def _store(self, name: str, value: NDArray[Any]) -> str:
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor = onnx.TensorProto(name=name, dims=value.shape, data_type=element, data_location="EXTERNAL")
        place = {"location": "model.onnx.data", "offset": self._data.tell(), "length": value.nbytes}
        for key, setting in place.items():
            tensor.external_data.add(key=key, value=str(setting))
        self._data.write(value.tobytes() + bytes(-value.nbytes % 64))
        self._stored.append(tensor)
        return name

    def _add(self, op: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [f"{op}{len(self._nodes)}"]
        domain = "com.microsoft" if op.startswith(("Group", "Skip", "MatMulN", "GatherB")) else ""
        self._nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def _constant(self, value: Any) -> str:
        return self._add("Constant", value=onnx.numpy_helper.from_array(np.array(value, np.int64)))

    def _product(self, x: str, name: str, outputs: list[str] | None = None) -> str:
        if not self._model.is_packed:
            return self._add("MatMul", x, self._add("Transpose", f"{name}.0"), outputs=outputs)
        rows, columns = self._shapes[name]
        packing = {"N": rows, "K": columns, "bits": 4, "block_size": BLOCK}
        return self._add("MatMulNBits", x, f"{name}.0", f"{name}.1", outputs=outputs, **packing)

    def _embedded(self) -> str:
        if not self._model.is_packed:
            return self._add("Gather", "embedding.0", "input_ids")
        table = self._add("Reshape", "embedding.0", self._constant([0, -1]))
        return self._add("GatherBlockQuantized", table, "input_ids", "embedding.1", bits=4, block_size=BLOCK)

    def _normed_sum(self, residual: str, x: str) -> tuple[str, str]:
        names = [f"normed{len(self._nodes)}", "", "", f"sum{len(self._nodes)}"]
        self._add("SkipSimplifiedLayerNormalization", residual, x, "gain", outputs=names, epsilon=EPSILON)
        return names[0], names[3]

    def build(self) -> onnx.GraphProto:
        model, add = self._model, self._add
        for name, parts in model.weights():
            for at, part in enumerate(parts):
                self._store(f"{name}.{at}", part)
        self._store("gain", np.ones(model.width, model.dtype))
        tables = list(map(self._store, ("cosines", "sines"), model.rotations()))
        lengths = add("ReduceSum", "attention_mask", self._constant([1]), keepdims=0)
        ends = add("Cast", add("Sub", lengths, self._constant([1])), to=onnx.TensorProto.INT32)
        width = add("Gather", add("Shape", "attention_mask"), self._constant(1))
        total = add("Cast", width, to=onnx.TensorProto.INT32)
        residual = self._embedded()
        x = add("SimplifiedLayerNormalization", residual, "gain", epsilon=EPSILON)
        caches = [[f"{layer}.{kind}" for kind in ("key", "value")] for layer in range(model.layers)]
        for layer, names in enumerate(caches):
            pasts = (f"past_key_values.{each}" for each in names)
            inputs = self._product(x, f"{layer}.qkv"), "", "", *pasts, ends, total, *tables
            outputs = [f"attended{layer}", *(f"present.{each}" for each in names)]
            x = add(
                "GroupQueryAttention",
                *inputs,
                outputs=outputs,
                num_heads=model.heads,
                kv_num_heads=model.key_heads,
                do_rotary=1,
            )
            x, residual = self._normed_sum(residual, self._product(x, f"{layer}.out"))
            gate = self._product(x, f"{layer}.gate")
            x = add("Mul", add("Mul", gate, add("Sigmoid", gate)), self._product(x, f"{layer}.up"))
            x, residual = self._normed_sum(residual, self._product(x, f"{layer}.down"))
        self._product(x, "embedding", ["logits"])
        element = helper.np_dtype_to_tensor_dtype(np.dtype(model.dtype))
        declare = helper.make_tensor_value_info

        def declared(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape: list[int | str] = ["batch", model.key_heads, length, model.depth]
            return [declare(f"{prefix}.{name}", element, shape) for names in caches for name in names]

        texts = {"input_ids": "new", "attention_mask": "total"}
        fed = [declare(name, onnx.TensorProto.INT64, ["batch", length]) for name, length in texts.items()]
        logits = declare("logits", element, ["batch", "new", model.vocabulary])
        sides = [*fed, *declared("past_key_values", "past")], [logits, *declared("present", "total")]
        return helper.make_graph(self._nodes, "llama", *sides, self._stored)
