import os
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from caulk._cli import app
from caulk._runtime.submission.timeline import Timeline


def commands(command, *path):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, *path, name)


@pytest.mark.parametrize("path", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_every_command_has_help(path):
    result = CliRunner().invoke(app, [*path, "--help"])
    assert (result.exit_code, "Usage" in result.output) == (0, True)


def caulk(*arguments, shell="", stdout=subprocess.PIPE, **environment):
    """`shell` has redirections."""
    command = ["sh", "-c", f'exec "$@" {shell}', "sh", sys.executable, "-m", "caulk", *arguments]
    done = subprocess.run(command, env=os.environ | environment, stdout=stdout, stderr=subprocess.PIPE)
    return done.returncode, done.stdout, done.stderr.decode()


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_a_command_quietly(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert caulk("cache", stdout=pipe, PYTHONUNBUFFERED=unbuffered) == (1, None, "")


def test_output_that_is_full_or_absent():
    assert caulk("cache", shell=">/dev/full") == (1, b"", "caulk: No space left on device\n")
    assert caulk("devices", shell=">&-") == (0, b"", "")


def test_what_an_encoding_lacks_is_spelt_out(tmp_path):
    code, out, _ = caulk("cache", PYTHONIOENCODING="cp1252", CAULK_CACHE_DIR=str(tmp_path / "é猫"))
    assert code == 0
    assert b"\xe9\\u732b" in out


def test_a_full_disk_ends_a_trace_and_not_the_work():
    with pytest.warns(UserWarning, match="No space left") as warned:
        trace = Timeline("/dev/full")
        trace.add("device", "kernel", "add", 0.0, 2.0, {"variant": "a", "items": 4})
    assert (len(warned), trace.take_kernel_times()[0].seconds) == (1, 2.0)
