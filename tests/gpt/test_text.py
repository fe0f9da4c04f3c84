import json
import os
import threading
import tracemalloc

import pytest

import caulk as ck
from caulk._gpt import text as text_module
from caulk._gpt.text import read_text
from caulk._gpt.vocabulary import Characters, Subwords, described
from caulk._tokenizer import Tokenizer

SAMPLE = "Grüße, 世界 𝄞\nжизнь\n\nend"


def read(tmp_path, data, **options):
    (tmp_path / "text").write_bytes(data)
    return read_text(tmp_path / "text", **options)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("codec", "mark", "flag"),
    [
        *((codec, "\ufeff", None) for codec in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")),
        ("utf-8", "", None),
        ("utf-16-be", "\ufeff", "utf-16-be"),
        ("gb18030", "", "gb18030"),
    ],
)
def test_however_it_was_saved_it_is_the_same_text(tmp_path, monkeypatch, codec, mark, flag, ending):
    plain = read(tmp_path, SAMPLE.encode())
    monkeypatch.setattr(text_module, "_PIECE", 1)
    text = read(tmp_path, (mark + SAMPLE.replace("\n", ending)).encode(codec), encoding=flag)
    assert (text.vocabulary.decode(text.tokens), text.digest) == (SAMPLE, plain.digest)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("café au lait".encode("cp1252"), {}, r"(?s)byte 0xe9.*--encoding"),
        ("plain".encode("utf-16-le"), {}, r"(?s)NUL.*--encoding"),
        (b"plain", {"encoding": "klingon"}, "no text encoding 'klingon'"),
        (b"", {}, "is empty"),
        (b"\xef\xbb\xbf\r\n ", {}, "is empty"),
    ],
)
def test_what_cannot_be_read(tmp_path, data, options, message):
    with pytest.raises(ck.CaulkError, match=message):
        read(tmp_path, data, **options)


def test_the_last_tenth_is_held_out(tmp_path):
    text = read(tmp_path, b"a" * 90 + b"b" * 10)
    assert [part.tolist() for part in text.split(9)] == [[0] * 90, [1] * 10]
    with pytest.raises(ck.CaulkError, match=r"too short.*at least 110"):
        text.split(10)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[b"abca"]).start()
    assert read_text(tmp_path / "pipe").tokens.tolist() == [0, 1, 2, 0]


def test_a_large_text_takes_about_its_own_size(tmp_path):
    size = 40_000_000
    (tmp_path / "text").write_bytes(b"0123456789" * (size // 10))
    tracemalloc.start()
    try:
        assert len(read_text(tmp_path / "text").tokens) == size
        assert tracemalloc.get_traced_memory()[1] < 1.6 * size
    finally:
        tracemalloc.stop()


def test_prompts():
    characters = Characters("abé")
    assert characters.encode_prompt("be\u0301").tolist() == [1, 2]
    with pytest.raises(ck.CaulkError, match="'x', '世'"):
        characters.encode_prompt("axx世")


def test_a_tokenizer_neither_cuts_nor_pads(tmp_path):
    settings = {
        "version": "1.0",
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "to": 1, "be": 300}, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    tokenizer = described(Subwords(Tokenizer.from_file(tmp_path / "tokenizer.json")).description)
    text = read(tmp_path, b"to be or\nto be", vocabulary=tokenizer)
    assert (text.tokens.tolist(), tokenizer.size, tokenizer.decode([1, 300])) == (
        [1, 300, 0, 1, 300],
        301,
        "to be",
    )
    (tmp_path / "tokenizer.json").write_text("[1]")
    with pytest.raises(ck.CaulkError, match="not a usable tokenizer"):
        Subwords(Tokenizer.from_file(tmp_path / "tokenizer.json"))
