"""Small decoders in the forms that exporters write, with a tokenizer, and onnxruntime's loop over them."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
from onnx_support import model, normal

from caulk._bench.llama import Llama

GROUPED = Llama("tiny", 64, 96, 2, 4, 2, 64, "float32", context=300)
FORMS = ("concat", "grouped", "packed")
WORDS = ["<unk>", "<s>", "</s>", "<user>", "<bot>", *(f"w{at}" for at in range(59))]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} {% endfor %}{{ '<bot>' if add_generation_prompt }}"
)

_MASK = """
    past_shape = Shape(past_key_values_0_key) n = Gather(past_shape, two) ids_shape = Shape(input_ids)
    new = Gather(ids_shape, one) total = Add(n, new) batch = Gather(ids_shape, zero)
    queries_at = Range(n, total, one) keys_at = Range(zero, total, one) rows = Range(zero, batch, one)
    by_query = Unsqueeze(queries_at, axes013) by_key = Unsqueeze(keys_at, axes012)
    by_row = Unsqueeze(rows, axes123)
    is_past = LessOrEqual(by_key, by_query)
    flags = Cast<to=9>(attention_mask) flags_shape = Shape(flags) width = Gather(flags_shape, ones)
    flat = Flatten<axis=2>(flags) row_start = Mul(by_row, width) places = Add(by_key, row_start)
    picked = Gather(flat, places) line = Reshape(picked, anything) places_shape = Shape(places)
    counts = Reshape(line, places_shape) seen = And(is_past, counts)
    at = Cast<to=1>(position_ids) at_column = Unsqueeze(at, axes13) angles = Mul(at_column, rates)
    cos = Cos(angles) sin = Sin(angles) x0 = Gather(table, input_ids)
"""
_LAYER = """
    q# = MatMul(x#, wq#) k# = MatMul(x#, wk#) v# = MatMul(x#, wv#)
    q4# = Reshape(q#, by_head) k4# = Reshape(k#, by_head) v4# = Reshape(v#, by_head)
    qt# = Transpose<perm=[0,2,1,3]>(q4#) kt# = Transpose<perm=[0,2,1,3]>(k4#)
    vt# = Transpose<perm=[0,2,1,3]>(v4#)
    low#, high# = Split<axis=-1, num_outputs=2>(kt#) minus# = Neg(high#)
    swapped# = Concat<axis=-1>(minus#, low#)
    kc# = Mul(kt#, cos) ks# = Mul(swapped#, sin) kr# = Add(kc#, ks#)
    present_#_key = Concat<axis=-2>(past_key_values_#_key, kr#)
    present_#_value = Concat<axis=-2>(past_key_values_#_value, vt#)
    shape# = Shape(present_#_key) length# = Slice(shape#, twos, threes) outer# = Slice(shape#, zeros, ones)
    spread# = Concat<axis=0>(outer#, twos, twos, length#, depth)
    merged# = Concat<axis=0>(outer#, fours, length#, depth)
    k5# = Unsqueeze(present_#_key, twos) ke# = Expand(k5#, spread#) keys# = Reshape(ke#, merged#)
    v5# = Unsqueeze(present_#_value, twos) ve# = Expand(v5#, spread#) values# = Reshape(ve#, merged#)
    turned# = Transpose<perm=[0,1,3,2]>(keys#) scaled# = Mul(turned#, quarter)
    scores# = MatMul(qt#, scaled#)
    part# = Slice(seen, zeros, length#, threes) bias# = Where(part#, nothing, never)
    masked# = Add(scores#, bias#)
    shares# = Softmax(masked#) blind# = IsNaN(shares#) safe# = Where(blind#, nothing, shares#)
    mixed# = MatMul(safe#, values#) back# = Transpose<perm=[0,2,1,3]>(mixed#)
    joined# = Reshape(back#, by_position)
    sum# = Add(x#, joined#) x@ = Tanh(sum#)
"""


def concat_decoder():
    """It spells out its mask, its rotations and its shared heads as optimum's exports do."""
    caches = [f"{layer}_{kind}" for layer in range(2) for kind in ("key", "value")]
    pasts = ", ".join(f"float[b, 2, p, 16] past_key_values_{name}" for name in caches)
    presents = ", ".join(f"float[b, 2, t, 16] present_{name}" for name in caches)
    layers = "".join(_LAYER.replace("#", str(at)).replace("@", str(at + 1)) for at in range(2))
    text = f"""(int64[b, s] input_ids, int64[b, t] attention_mask, int64[b, s] position_ids, {pasts})
        => (float[b, s, 64] logits, {presents}) {{ {_MASK} {layers} logits = MatMul(x2, head) }}"""
    numbers = {
        "zero": 0,
        "one": 1,
        "two": 2,
        "zeros": [0],
        "ones": [1],
        "twos": [2],
        "threes": [3],
        "fours": [4],
    }
    numbers |= {"depth": [16], "anything": [-1], "by_head": [0, 0, -1, 16], "by_position": [0, 0, 64]}
    numbers |= {f"axes{each}": list(map(int, each)) for each in ("013", "012", "123", "13")}
    floats = {"quarter": 0.25, "nothing": 0, "never": -np.inf, "rates": np.tile(0.5 ** np.arange(8), 2)}
    sizes = {"wq": 64, "wk": 32, "wv": 32}
    weights = {
        f"{name}{layer}": normal(64, size, seed=3 * layer + at) / 4
        for layer in range(2)
        for at, (name, size) in enumerate(sizes.items())
    }
    constants = {name: np.int64(x) for name, x in numbers.items()} | {
        k: np.float32(x) for k, x in floats.items()
    }
    return model(text, table=normal(64, 64, seed=8), head=normal(64, 64, seed=9), **weights, **constants)


def write_decoder(folder, form, **settings):
    """Gives the model's path. `settings` are for its config.json."""
    import tokenizers

    if form == "concat":
        onnx.save(concat_decoder(), folder / "model.onnx")
    else:
        replace(GROUPED, is_packed=form == "packed").write(folder)
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": GROUPED.context} | settings))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder / "model.onnx"


class Loop:
    """Feeds a session its own caches. The mask grows by ones."""

    def __init__(self, session, mask, run=None):
        self.run, self.mask = run or session.run, np.int64(mask)
        self._inputs = session.get_inputs()
        pasts = (each for each in self._inputs if each.name.startswith("past"))
        self.caches = {
            each.name: np.zeros((len(mask), each.shape[1], 0, each.shape[3]), "f") for each in pasts
        }
        self._started = False

    def step(self, tokens):
        tokens = np.int64(tokens)
        if self._started:
            self.mask = np.concatenate([self.mask, np.ones_like(tokens)], 1)
        positions, self._started = np.maximum(self.mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :], True
        feeds = {"input_ids": tokens, "attention_mask": self.mask, "position_ids": positions, **self.caches}
        logits, *presents = self.run(None, {each.name: feeds[each.name] for each in self._inputs})
        self.caches = dict(zip(self.caches, presents, strict=True))
        return np.asarray(logits)


def greedy_by_onnxruntime(path, prompt, count):
    loop, tokens = Loop(onnxruntime.InferenceSession(path), [[1] * len(prompt)]), []
    for _ in range(count):
        tokens.append(int(loop.step([tokens[-1:] or prompt])[0, -1].argmax()))
    return tokens
