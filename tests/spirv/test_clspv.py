"""`caulk-clspv`, with a shell script in the part of clspv."""

import os
import re

import numpy as np
import pytest
from foreign_modules import MODULES, VALIDATION, build, disassemble, invoke, on, optional_capabilities, run

from caulk._cli.clspv import main
from caulk._spirv.binary import decode
from caulk._spirv.exporter import export_module
from caulk._spirv.importer import import_module

STAND_IN = """#!/bin/sh
echo "arguments: $*"; echo "a warning" >&2
for argument; do
  case $previous in -o) output=$argument;; esac
  case $argument in -o=*) output=${argument#-o=};; esac
  previous=$argument
done
[ -z "$output" ] || cat "$1" > "$output"
exit ${STATUS:-0}
"""


@pytest.fixture
def clspv(tmp_path, monkeypatch, capfd):
    (tmp_path / "clspv").write_text(STAND_IN)
    (tmp_path / "clspv").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CAULK_PROFILE", "minimal")
    monkeypatch.delenv("CAULK_CLSPV", raising=False)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: invoke(main, monkeypatch, capfd, *arguments)


@pytest.fixture(params=["lowered", "imported and exported"])
def execute(clspv, tmp_path, request):
    def execute(name, arrays, *options):
        if request.param != "lowered":
            code = export_module(import_module(decode(build(f"clspv/{name}.spv"))))
            return run(on("lavapipe"), code, arrays, "--entry", name, *options, kinds="sss")[0]
        assert clspv(MODULES / f"clspv/{name}.spv", "-o", "out.spv")[0] == 0
        code = (tmp_path / "out.spv").read_bytes()
        assert not optional_capabilities(code)
        assert reflection(code) == reflection(build(f"clspv/{name}.spv"))
        return run(on("swiftshader") | VALIDATION, code, arrays, "--entry", name, *options, kinds="sss")[0]

    return execute


def reflection(code):
    """The reflection instructions, with each id replaced by what it stands for."""
    text = disassemble(code)
    meanings = dict(re.findall(r"(%\w+) = Op(?:String|Constant %\w+) (.*)", text))
    meanings |= dict(re.findall(r"OpEntryPoint GLCompute (%\w+) (\S+)", text))
    found = []
    for id, words in re.findall(r"(%\w+) = OpExtInst %void %\w+ (.*)", text):
        meanings[id] = tuple(meanings.get(word, word) for word in words.split())
        found.append(meanings[id])
    assert found
    return found


def test_shape_concat(execute):
    arrays = [np.zeros(3, np.int64), np.array([2**40 + 1, -1]), np.array([-7, -384], np.int32)]
    assert execute("shape_concat", arrays).tolist() == [2**40 + 1, -384, -7]


def test_gather_rows(execute):
    table, ids = np.random.default_rng(1).random((10, 6), np.float32), np.array([3, -1, 0, -10, 9, 4, 4, 7])
    options = ("--push", np.array(table.shape).tobytes().hex(), "--spec=0:4:16", "--groups", 3)
    got = execute("gather_rows", [np.zeros(48, np.float32), table, ids], *options)
    np.testing.assert_array_equal(got, table[ids].ravel())


def test_mix_bits(execute):
    rng = np.random.default_rng(2)
    state = rng.integers(0, 2**64, (64, 2), np.uint64) >> rng.integers(0, 64, (64, 2), np.uint64)
    x, y = state.T
    product = x * np.uint64(0x9E3779B97F4A7C15)
    x = (product << 23 | product >> 41) ^ (x.astype(object) * y.astype(object) >> 64).astype(np.uint64)
    y = y + np.bitwise_count(x) + np.array([64 - int(each).bit_length() for each in y], np.uint64)
    np.testing.assert_array_equal(execute("mix_bits", [state], "--groups", 64), np.stack([x, y], 1).ravel())


def test_arguments_and_messages_pass_through(clspv, tmp_path):
    source = MODULES / "clspv/mix_bits.spv"
    assert clspv(source, "--help", "-o=a b") == (0, f"arguments: {source} --help -o=a b\n", "a warning\n")
    assert not optional_capabilities((tmp_path / "a b").read_bytes())


def test_other_outputs_are_left_alone(clspv, tmp_path):
    source = MODULES / "clspv/mix_bits.cl"
    assert clspv(source, "-o", "out.bc")[0] == 0
    assert (tmp_path / "out.bc").read_bytes() == source.read_bytes()
    assert clspv("--version")[0] == 0


def test_a_failure_keeps_its_status(clspv, monkeypatch, tmp_path):
    monkeypatch.setenv("STATUS", "7")
    assert clspv(MODULES / "clspv/mix_bits.spv", "-o", "out.spv")[0] == 7
    assert (tmp_path / "out.spv").read_bytes() == build("clspv/mix_bits.spv")


def test_clspv_is_found_by_variable_or_missed_with_a_message(clspv, monkeypatch, tmp_path):
    (tmp_path / "clspv").rename(tmp_path / "elsewhere")
    monkeypatch.setenv("CAULK_CLSPV", str(tmp_path / "elsewhere"))
    assert clspv()[0] == 0
    monkeypatch.setenv("CAULK_CLSPV", str(tmp_path / "clspv"))
    status, _, errors = clspv()
    assert status == 1
    assert "which is not a program" in errors
