"""`caulk gpt train` and `sample`, on a tiny model."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
from filelock import FileLock
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from caulk._cli import main
from caulk._errors import InputError
from caulk._gpt.checkpoint import FILE_NAME, load_checkpoint

TINY = "--layers 1 --heads 2 --width 16 --context 8 --batch 4 --dropout 0.1 --learning-rate 0.02".split()  # noqa: SIM905
TINY += ["--warmup-steps", "5", "--report-every", "10"]
DRIVER, OTHER_DRIVER = "vulkan:llvmpipe", "vulkan:swiftshader"


def caulk(*arguments):
    """The exit status."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["caulk", "gpt", *map(str, arguments)])
        main()
    return ending.value.code


def training(text, folder, steps, *options, device=DRIVER):
    return ["train", text, "--out", folder, "--steps", steps, *TINY, "--device", device, *options]


def as_process(arguments):
    return [sys.executable, "-m", "caulk", "gpt", *map(str, arguments)]


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a bok.txt"
    path.write_text("the quick brown fox jumps over the lazy dog\n" * 30)
    return path


@pytest.fixture(scope="module")
def trained(text, tmp_path_factory):
    support.require_device(DRIVER)
    folder = tmp_path_factory.mktemp("trained") / "new" / "run"
    assert caulk(*training(text, folder, 45)) == 0
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "run"))


def test_it_learns_logs_and_plots(trained):
    log = log_of(trained)
    assert [entry["step"] for entry in log] == [10, 20, 30, 40, 45]
    assert log[-1]["val_loss"] < 1 < log[0]["train_loss"]
    assert (trained / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_sampling(trained, capsys):
    def sample(*options):
        assert (
            caulk("sample", trained, "--prompt", "the qu", "--tokens", 20, "--device", DRIVER, *options) == 0
        )
        return capsys.readouterr().out

    assert sample("--temperature", 0).startswith("the quick ")
    wild = sample("--temperature", 9, "--seed", 1)
    assert len(wild) == 27
    assert wild == sample("--temperature", 9, "--seed", 1) != sample("--temperature", 9, "--seed", 2)
    assert caulk("sample", trained, "--prompt", "Fox", "--device", DRIVER) == 1
    assert "not in the training text: 'F'" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_a_stopped_run_resumes_as_if_unbroken(text, tmp_path, ending):
    support.require_device(DRIVER)
    with subprocess.Popen(as_process(training(text, tmp_path / "a", 10**6)), stdout=subprocess.PIPE) as child:
        for line in child.stdout:
            if line.split()[:2] == [b"step", b"20"]:
                child.send_signal(getattr(signal, ending))
    saved = load_checkpoint(tmp_path / "a").step
    if ending == "SIGINT":
        assert (child.returncode, log_of(tmp_path / "a")[-1]["step"]) == (130, saved)
    with (tmp_path / "a" / "log.jsonl").open("a") as log:
        log.write('{"step": 3')
    assert caulk(*training(text, tmp_path / "a", saved + 25)) == 0
    assert caulk(*training(text, tmp_path / "b", saved + 25)) == 0
    steps = [entry["step"] for entry in log_of(tmp_path / "a")]
    assert steps == sorted(set(steps))
    assert log_of(tmp_path / "a")[-1] == log_of(tmp_path / "b")[-1]


def test_it_resumes_on_another_driver_without_the_options(text, folder, tmp_path):
    assert (
        caulk("train", text, "--out", folder, "--steps", 50, "--device", support.require_device(OTHER_DRIVER))
        == 0
    )
    assert caulk(*training(text, tmp_path / "unbroken", 50)) == 0
    assert_allclose(log_of(folder)[-1]["val_loss"], log_of(tmp_path / "unbroken")[-1]["val_loss"], 1e-4)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--steps", 45], 0, "already taken 45 steps"),
        (["--width", 32], 1, "has --width 16, not 32"),
        (["--learning-rate", 1e30], 1, "checkpoint of step 45 is unchanged"),
        (["--learning-rate", "inf"], 2, "finite"),
    ],
)
def test_what_changes_nothing(text, folder, capsys, options, status, message):
    before = contents(folder)
    assert caulk(*training(text, folder, 60, *options)) == status
    assert message in "".join(capsys.readouterr())
    assert contents(folder) == before


def test_another_text_or_a_second_run_is_refused(text, folder, tmp_path, capsys):
    before, other = contents(folder), tmp_path / "other.txt"
    other.write_text(text.read_text().replace("fox", "dog", 1))
    assert caulk(*training(other, folder, 60)) == 1
    assert "another text" in capsys.readouterr().err
    with FileLock(folder / ".lock"):
        assert caulk(*training(text, folder, 60)) == 1
    assert "another run" in capsys.readouterr().err
    assert contents(folder) == before


def test_a_full_disk_leaves_the_last_checkpoint(text, folder, monkeypatch, capsys):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(folder)
    monkeypatch.setattr(os, "fsync", refuse)
    assert caulk(*training(text, folder, 60)) == 1
    assert "No space left" in capsys.readouterr().err
    assert contents(folder) | {"log.jsonl": b""} == before | {"log.jsonl": b""}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "is damaged"),
        (lambda data: data[:-4] + b"\1\2\3\4", "checksum"),
        (lambda data: data.replace(b'"format_version":"2"', b'"format_version":"9"'), "format version 9"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_kept(text, folder, capsys, damage, message):
    (folder / FILE_NAME).write_bytes(damage((folder / FILE_NAME).read_bytes()))
    before = contents(folder)
    assert caulk(*training(text, folder, 60)) == caulk("sample", folder) == 1
    assert capsys.readouterr().err.count(message) == 2
    assert contents(folder) == before


def test_two_ranks_on_different_back_ends_match_one(text, trained, tmp_path, monkeypatch):
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")  # Open MPI, in a small container
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")  # or one rank spins while the other compiles
    mpirun = shutil.which(
        "mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    )
    support.require(mpirun, "mpirun is not installed")
    devices = f"{DRIVER},{support.require_device('opencl:pocl')}"
    output = support.run_tool(mpirun, "-n", 2, *as_process(training(text, tmp_path, 20, device=devices)))
    assert "device  vulkan" in output
    assert "device  opencl" in output
    for together, alone in zip(log_of(tmp_path), log_of(trained)[:2], strict=True):
        assert together == pytest.approx(alone, rel=1e-4)


def stored(version):
    """Each was trained for 60 steps on "abcd" repeated. Never write them again."""
    return Path(__file__).parent / f"format-{version}"


def metadata_of(folder):
    with safe_open(folder / FILE_NAME, "numpy") as file:
        return file.metadata()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_checkpoint_still_opens(version, capsys):
    saved, tensors = load_checkpoint(stored(version)), load_file(stored(version) / FILE_NAME)
    assert (saved.step, saved.recipe.learning_rate, saved.vocabulary) == (60, 0.03, {"characters": "abcd"})
    for part, flat in saved.state._asdict().items():
        pieces = [values.ravel() for name, values in tensors.items() if name.startswith(f"{part}.")]
        assert_array_equal(np.sort(flat), np.sort(np.concatenate(pieces)))
    options = "--prompt", "c", "--tokens", 6, "--temperature", 0, "--device", support.require_device(DRIVER)
    assert caulk("sample", stored(version), *options) == 0
    assert capsys.readouterr().out == "cdabcda\n"


def test_version_1_resumes_and_is_saved_as_version_2(tmp_path):
    folder = shutil.copytree(stored(1), tmp_path / "run")
    (text := tmp_path / "text.txt").write_text("abcd" * 60)
    assert (
        caulk("train", text, "--out", folder, "--steps", 62, "--device", support.require_device(DRIVER)) == 0
    )
    assert (metadata_of(folder)["format_version"], load_checkpoint(folder).step) == ("2", 62)
    assert load_checkpoint(folder).recent_loss[1] == 62
    assert log_of(folder)[-1]["val_loss"] < 0.1


@pytest.mark.parametrize(
    ("version", "key", "old", "new"),
    [
        (2, "step", "60", "61"),
        (2, "vocabulary", "abc", "bac"),
        (2, "recipe", "0.03", "0.04"),
        (2, "size", '"heads": 1', '"heads": 2'),
        (2, "recent_loss", "60]", "6]"),
        (2, "text_sha256", "6c", "c6"),
        (2, "format_version", "2", "1"),
        (2, "added", "", "1"),
        (1, "format_version", "1", "2"),
        (1, "step", "60", "-60"),
        (1, "vocabulary", "abcd", "abc"),
        (1, "vocabulary", '"abcd"', "4"),
        (1, "recipe", "0.03", '"0.03"'),
        (1, "recipe", ', "seed": 0', ""),
        (1, "size", '"heads": 1', '"heads": 0'),
        (1, "size", '"layers": 1', '"layers": 1000000000000'),
    ],
)
def test_changed_metadata_is_refused(tmp_path, version, key, old, new):
    metadata = metadata_of(stored(version))
    changed = metadata | {key: metadata.get(key, "").replace(old, new)}
    save_file(load_file(stored(version) / FILE_NAME), tmp_path / FILE_NAME, changed)
    with pytest.raises(InputError, match="is damaged"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "change", [lambda x: x.view(np.int32), lambda x: x.reshape(16, 4)], ids=["type", "shape"]
)
def test_the_same_bytes_as_another_tensor_are_refused(tmp_path, version, change):
    tensors = load_file(stored(version) / FILE_NAME)
    tensors["weights.0.expand"] = change(tensors["weights.0.expand"])
    save_file(tensors, tmp_path / FILE_NAME, metadata_of(stored(version)))
    with pytest.raises(InputError, match=r"weights\.0\.expand is not float32"):
        load_checkpoint(tmp_path)
