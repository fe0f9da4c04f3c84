import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from tiny_decoders import FORMS, WORDS, greedy_by_onnxruntime, write_decoder

import caulk as ck
from caulk._bench import decode
from caulk._bench.llama import Llama
from caulk._tokenizer import Tokenizer
from caulk.onnx import Generator
from caulk.onnx._reading.sources import ModelSource
from caulk.onnx._text.conventions import Conventions
from caulk.onnx._text.sampling import Sampler, Sampling, Texts
from caulk.onnx._text.tokens import TextStream


def tokens_of(text):
    return [WORDS.index(word) for word in text.split()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "model.onnx").touch()
    (tmp_path / "config.json").write_text('{\n"n_ctx": 77\n}', encoding, newline="\r\n")
    (tmp_path / "chat_template.jinja").write_text(
        "é\n{{ messages[0].content }}\n", "utf-8-sig", newline="\r\n"
    )
    conventions = Conventions(ModelSource(str(tmp_path)))
    assert (conventions.context, conventions.as_chat([{"content": "a"}])) == (77, "é\na")


@pytest.mark.parametrize("setting", [{"max_position_embeddings": "64"}, {"eos_token_id": [2, "3"]}], ids=str)
def test_a_setting_of_the_wrong_type_is_not_passed_over(tmp_path, model_device, setting):
    with pytest.raises(ck.CaulkError, match=f"{next(iter(setting))}.* must be an integer"):
        Generator(write_decoder(tmp_path, "concat", **setting), model_device)


@pytest.mark.parametrize("form", FORMS)
def test_greedy_tokens_are_onnxruntimes_alone_and_in_a_batch(tmp_path, model_device, form):
    path, prompts = write_decoder(tmp_path, form), ["w1 w2 w3 w4 w5 w6", "w7", "w8 w9 w10"]
    generator = Generator(tmp_path, model_device)
    expected = [greedy_by_onnxruntime(path, tokens_of(each), 12) for each in prompts]
    assert [each.token_ids for each in generator.generate(prompts, 12, raw=True)] == expected
    for cache in generator._decoder._spare[0][0].caches.values():  # whose buffers the next texts take over
        cache[...] = np.nan
    assert [each.token_ids for each in generator.generate(prompts[::-1], 12, raw=True)] == expected[::-1]
    streamed = "".join(generator.stream(prompts[0], tokens=12, temperature=0, raw=True))
    assert streamed.split() == [WORDS[token] for token in expected[0]]


def test_a_prompt_goes_through_the_chat_template_and_ends_at_a_stop_token(tmp_path, model_device):
    path = write_decoder(tmp_path, "grouped")
    expected = greedy_by_onnxruntime(path, tokens_of("<user> w1 w2 <bot>"), 9)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [999, expected[-1]]}))
    prompts = ["w1 w2", [{"role": "user", "content": "w1 w2"}]]
    for completion in Generator(path, model_device).generate(prompts, 50):
        assert (completion.token_ids, completion.ending) == (expected[: expected.index(expected[-1])], "stop")


@pytest.mark.parametrize("form", ["concat", "grouped"])
def test_the_context_bounds_the_prompt_and_the_text(tmp_path, model_device, form):
    path = write_decoder(tmp_path, form)
    generator = Generator(path, model_device)
    with pytest.raises(ValueError, match="301 tokens, but the model's context holds 300"):
        generator.stream("w1 " * 301, raw=True)
    long, short = generator.generate(["w1 w2 " * 148, "w3"], 8, raw=True)
    assert (long.token_ids, long.ending) == (
        greedy_by_onnxruntime(path, tokens_of("w1 w2 " * 148), 5),
        "context",
    )
    assert (len(short.token_ids), short.ending) == (8, "tokens")


def test_a_thousand_tokens_take_few_traces(tmp_path, model_device):
    write_decoder(tmp_path, "concat", max_position_embeddings=2000)
    generator = Generator(tmp_path, model_device)
    assert len(generator.generate(["w1 w2"], 1100, raw=True)[0].token_ids) == 1100
    assert generator.trace_count <= 3


def test_a_seed_repeats_a_text(tmp_path, model_device):
    generator = Generator(write_decoder(tmp_path, "grouped"), model_device)
    texts = [
        "".join(generator.stream("w1", 16, 1.5, top_p=0.95, seed=seed)) for seed in (1, 2, 1, None, None)
    ]
    assert texts[0] == texts[2]
    assert len(set(texts)) == 4


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.2, 0.5, 0.05, 0.25, 0]),
        (0.5, 1, np.array([0.04, 0.25, 0.0025, 0.0625, 0]) / 0.355),
        (1, 0.7, [0, 2 / 3, 0, 1 / 3, 0]),
        (1, 0.76, np.array([0.2, 0.5, 0, 0.25, 0]) / 0.95),
        (1, 1e-6, [0, 1, 0, 0, 0]),
        (1e-40, 1, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(model_device, temperature, top_p, expected):
    logits = np.float32([*np.log([0.2, 0.5, 0.05, 0.25]), -np.inf]) + 30
    texts = Texts(*(model_device.zeros(shape, np.int64) for shape in ((10000, 1), (2, 10000), ())))
    choose = Sampler(model_device).start(Sampling(temperature, top_p, 0), texts)
    rows = model_device.array(np.tile(logits, (10000, 1, 1)))
    choose(rows), choose(rows)
    first, second = texts.recent.numpy()
    shares = np.bincount(np.ravel([first, second]), minlength=5) / 20000
    np.testing.assert_allclose(shares, expected, atol=0.012)
    assert np.array_equal(shares == 0, np.equal(expected, 0))
    assert np.array_equal(first, second) == (max(expected) == 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"seed": -1}, "seed"),
        ({"tokens": 1.5}, "number of tokens"),
        ({"prompt": "", "raw": True}, "no tokens"),
        ({"prompt": 3}, "a prompt is text"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_generated(tmp_path, model_device, arguments, message):
    with pytest.raises(ck.CaulkError, match=message):
        Generator(write_decoder(tmp_path, "grouped"), model_device).stream(**{"prompt": "w1"} | arguments)


def test_a_chat_template_cannot_leave_its_sandbox(tmp_path, model_device):
    write_decoder(tmp_path, "grouped")
    (tmp_path / "chat_template.jinja").write_text("{{ messages.__class__.__mro__[1].__subclasses__() }}")
    with pytest.raises(ck.CaulkError, match="chat template failed"):
        Generator(tmp_path, model_device).stream("w1")


def test_a_character_is_held_back_until_it_is_whole(tmp_path):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    by_bytes = {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True}
    settings = {"version": "1.0", "added_tokens": [], "model": by_bytes, "decoder": {"type": "ByteFallback"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    tokenizer = Tokenizer.from_file(tmp_path / "tokenizer.json")
    stream = TextStream(tokenizer, tokenizer.encode("é🙂é"))
    assert [piece for token in tokenizer.encode("a🙂 é") if (piece := stream.add(token))] == list("a🙂 é")


def generate(folder, device, *arguments, **options):
    command = [sys.executable, "-m", "caulk", "generate", folder, "--device", device.spec, *arguments]
    return subprocess.run(command, **{"capture_output": True, "text": True} | options, check=False)


def test_the_command(tmp_path, model_device):
    expected = greedy_by_onnxruntime(write_decoder(tmp_path, "grouped"), tokens_of("<user> w5 <bot>"), 6)
    arguments = "--prompt", "w5", "--tokens", "6"
    printed = json.loads(generate(tmp_path, model_device, *arguments, "--json").stdout)
    assert printed["token_ids"] == expected
    assert min(printed["prompt_tokens_per_second"], printed["tokens_per_second"]) > 0
    assert generate(tmp_path, model_device, *arguments).stdout == printed["text"] + "\n"
    refused = generate(tmp_path, model_device, "--prompt", "w1 " * 400)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr == "caulk: the prompt has 402 tokens, but the model's context holds 300\n"


def test_a_terminal_does_not_obey_what_a_model_writes(tmp_path, model_device):
    write_decoder(tmp_path, "grouped")
    file = tmp_path / "tokenizer.json"
    file.write_text(file.read_text().replace('"w', '"\\u001b[2Jw'))
    reader, writer = pty.openpty()
    generate(tmp_path, model_device, "--prompt", "x", "--tokens", "8", capture_output=False, stdout=writer)
    os.close(writer)
    shown = os.read(reader, 4096)
    os.close(reader)
    assert b"\\x1b[2Jw" in shown
    assert b"\x1b" not in shown


def test_the_benchmark_checks_its_tokens(tmp_path, any_device, monkeypatch):
    monkeypatch.setattr(decode, "_PROMPT", 20)
    monkeypatch.setattr(decode, "_STEPS", 4)
    results = decode.measure_model(any_device, Llama("tiny", 64, 96, 1, 4, 2, 64, "float32"), tmp_path)
    assert [each.name for each in results][-1] == "tiny float32 decoding"
    with pytest.raises(ck.CaulkError, match="below the best"):
        decode._check("tiny", np.array([0]), np.float32([[1, 2, 0]]))
