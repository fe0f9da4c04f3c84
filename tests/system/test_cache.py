import errno
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import support
from typer.testing import CliRunner

from caulk._cli import app
from caulk._system import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CAULK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_content_is_made_once():
    answers = iter([b"first", b"second"])
    assert [cache.cached("kind", ["key"], answers.__next__) for _ in range(2)] == [b"first", b"first"]


def test_empty_content_is_a_hit():
    cache.store("kind", ["key"], b"")
    assert cache.cached("kind", ["key"], lambda: b"remade") == b""


@pytest.mark.parametrize(
    ("kind", "key"), [("other", ["ab", "c", 1]), ("kind", ["a", "bc", 1]), ("kind", ["ab", "c", 2])]
)
def test_any_difference_in_the_key_is_a_miss(kind, key):
    cache.store("kind", ["ab", "c", 1], b"content")
    assert cache.load(kind, key) is None


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(folder, damage):
    cache.store("kind", ["key"], b"content")
    (entry,) = folder.glob("kind/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("kind", ["key"], lambda: b"remade") == b"remade"
    assert cache.load("kind", ["key"]) == b"remade"


def test_an_unusable_directory_is_skipped(folder):
    folder.write_text("a file where the directory should be")
    assert cache.cached("kind", ["key"], lambda: b"content") == b"content"
    assert cache.load("kind", ["key"]) is None


def test_a_failed_write_keeps_the_old_entry_and_leaves_nothing_behind(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache.store("kind", ["key"], b"old")
    monkeypatch.setattr(os, "replace", full)
    cache.store("kind", ["key"], b"new")
    assert cache.load("kind", ["key"]) == b"old"
    assert len(list(folder.glob("kind/*"))) == 1


def test_readers_see_whole_entries_while_others_write():
    versions = [bytes([tag]) * 200_000 for tag in range(40)]

    def write_then_read(content):
        cache.store("kind", ["key"], content)
        return cache.load("kind", ["key"])

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_then_read, versions)) <= set(versions)


def test_the_default_is_the_platforms_cache_directory(monkeypatch, tmp_path):
    monkeypatch.delenv("CAULK_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name, **_: str(tmp_path / name))
    assert cache.directory() == tmp_path / "caulk"


def test_what_was_used_longest_ago_goes_first(folder, monkeypatch):
    monkeypatch.setenv("CAULK_CACHE_LIMIT", "1")
    for number in range(30):
        cache.store("cuda", [number], bytes(100_000))
        os.utime(folder / "cuda" / cache.entry_name([number]), (number, number))
        assert cache.load("cuda", [0]) is not None
        assert sum(each.size for each in cache.entries()) <= 1 << 20
    assert [cache.load("cuda", [number]) is None for number in (1, 29)] == [True, False]


def test_the_command_shows_and_clears_only_its_own_files(folder, monkeypatch):
    cache.store("vulkan", ["key"], bytes(1 << 19))
    (folder / "vulkan" / "notes.txt").write_text("mine")
    assert "0.5 MiB of a limit of 1,024.0 MiB" in CliRunner().invoke(app, ["cache"]).output
    assert CliRunner().invoke(app, ["cache", "--clear"]).exit_code == 0
    assert [each.name for each in folder.glob("*/*")] == ["notes.txt"]
    monkeypatch.setenv("CAULK_CACHE_LIMIT", "lots")
    assert "a number of MiB" in str(CliRunner().invoke(app, ["cache"]).exception)


def test_every_kind_of_entry_is_counted(folder):
    sources = "".join(path.read_text("utf-8") for path in (support.ROOT / "src").rglob("*.py"))
    kinds = set(re.findall(r'cache\.(?:cached|store)\(\s*"(\w+)"', sources))
    for kind in kinds:
        cache.store(kind, ["key"], b"content")
    assert {each.kind for each in cache.entries()} == kinds >= {"layer", "shim", "tuning"}
