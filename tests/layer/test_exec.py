"""`caulk exec` as a command: streams, signals, the environment, and the first use."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from foreign_modules import CAULK, MODULES, build, on, scratch_file
from support import ROOT, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the layer is for Linux")


def execute(*arguments, env=None, **options):
    tool("cc")
    command = [*CAULK, "exec", *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, **options)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_streams_arguments_and_status_pass_and_nothing_is_left(tmp_path):
    script = 'cat; echo "$@" >&2; echo $CAULK_LAYER_SOCKET > folder; yes | head -1; exit 42'
    done = execute("sh", "-c", script, "sh", "--profile", "a b", "--", input="given\n", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (42, "given\ny\n", "--profile a b --\n")
    wait_until(lambda: not Path((tmp_path / "folder").read_text().strip()).parent.exists())


def test_a_signal_reaches_the_program_and_its_death_by_one_is_seen():
    script = "trap 'echo caught; kill -KILL $$' TERM; echo ready; while :; do sleep 0.1; done"
    with subprocess.Popen(
        [*CAULK, "exec", "--", "sh", "-c", script], stdout=subprocess.PIPE, text=True
    ) as program:
        assert program.stdout.readline() == "ready\n"
        program.terminate()
        assert (program.stdout.read(), program.wait()) == ("caught\n", -signal.SIGKILL)


def test_the_helper_serves_a_program_that_outlives_its_launcher(tmp_path):
    script = f"(sleep 1; vkrun {scratch_file(build('int64_widen.comp'))}; echo status $?) &"
    assert execute("--", "sh", "-c", script, env=on("swiftshader")).stdout.endswith("compiled\nstatus 0\n")


@pytest.mark.parametrize(
    "changes",
    [
        {"VK_LAYER_PATH": None, "XDG_CONFIG_DIRS": "/nowhere", "TMPDIR": "a:b"},
        {"VK_LOADER_LAYERS_DISABLE": "~implicit~", "VK_IMPLICIT_LAYER_PATH": "/nowhere"},
    ],
)
def test_the_layer_is_found_whatever_the_loader_has_been_told(changes, tmp_path):
    (tmp_path / "a:b").mkdir()
    environment = {name: value for name, value in (on("swiftshader") | changes).items() if value}
    module = scratch_file(build("int64_widen.comp"))
    done = execute(
        "--", "env", "VK_LAYER_PATH=/nowhere", tool("vkrun"), module, env=environment, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-program"], 1, "no-such-program is not a program on the PATH"),
        (["--profile", "sm_80", "--", "true"], 1, "does not take Vulkan's SPIR-V"),
        ([], 2, "Missing argument"),
    ],
)
def test_a_bad_command_gets_one_message(arguments, status, message):
    done = execute(*arguments)
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_compiler_is_needed_on_first_use_only(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    without_compiler = os.environ | {"PATH": str(tmp_path)}
    first = execute("--", "/bin/true", env=without_compiler | {"CAULK_CACHE_DIR": str(tmp_path)})
    assert first.returncode == 1
    assert "needs a C compiler on first use" in first.stderr
    assert execute("--", "/bin/true").returncode == 0
    assert execute("--", "/bin/true", env=without_compiler).returncode == 0


def test_the_pis_own_driver_compiles_int64_through_an_arm64_shim():
    """The cross-compiler finds no Vulkan headers, as a user's compiler may not."""
    compiler = tool("cc" if os.uname().machine == "aarch64" else "aarch64-linux-gnu-gcc")
    command = [ROOT / "tools/drivers/vendor-compile", "pi5", MODULES / "clspv/shape_concat.spv"]
    environment = on("swiftshader") | {"CC": compiler, "CFLAGS": "-Wall -Wextra -Werror"}
    assert subprocess.run(command, capture_output=True).returncode == 1
    done = execute("--", *command, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
