"""`caulk doctor`, on drivers that the tests break."""

import json
import os
import subprocess
import sys

import pytest
import support

from caulk._runtime.doctor import machine
from caulk._runtime.doctor.children import Reply, ask
from caulk._runtime.doctor.examination import Examination
from caulk._runtime.doctor.manifests import Manifest, manifests_of
from caulk._runtime.doctor.remedies import judge_backend, judge_driver, judge_test

LAVAPIPE = support.DRIVERS / "lavapipe.json"


@pytest.fixture(autouse=True)
def no_drivers(monkeypatch, tmp_path):
    for name in ("vulkan", "opencl"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "vulkan"))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "opencl"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name in ("VK_ICD_FILENAMES", "CAULK_DEVICE", "SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def install(tmp_path):
    """Adds a Vulkan manifest, for a library by name or built from C."""

    def manifest(name, library=None, source=None):
        if source:
            library = tmp_path / f"lib{name}.so"
            source = f"#include <signal.h>\n#include <unistd.h>\n{source}"
            support.run_tool(support.tool("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", library, input=source)
        path, driver = (
            tmp_path / f"vulkan/{name}.json",
            {"library_path": str(library), "api_version": "1.3.0"},
        )
        path.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
        return Manifest(path, str(library))

    return manifest


def _doctor(*options, status=1):
    done = subprocess.run(
        [sys.executable, "-m", "caulk", "doctor", "--timeout=120", *options], capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stdout + done.stderr) == (status, False), (
        done.stdout + done.stderr
    )
    return done.stdout


def _judge(manifest, seconds=120):
    reply = ask(["survey", "vulkan", manifest.library], {"VK_DRIVER_FILES": str(manifest.path)}, seconds)
    return judge_driver("vulkan", manifest, reply)


def _add_lavapipe(tmp_path):
    support.require(LAVAPIPE.exists(), "tools/drivers/setup provides lavapipe")
    (tmp_path / "vulkan/lavapipe.json").write_text(LAVAPIPE.read_text())


def test_with_no_drivers_it_says_what_to_install():
    report = _doctor()
    assert report.count("no driver manifest was found") == 2
    for words in (
        "fault  no device was found",
        "apt install mesa-vulkan-drivers",
        "pocl-binary-distribution",
    ):
        assert words in report


def test_a_crashing_driver_is_named_and_the_others_are_still_tested(install, tmp_path):
    _add_lavapipe(tmp_path)
    install("crash", source="void *vk_icdGetInstanceProcAddr() { raise(SIGSEGV); return 0; }")
    install("gone", "../libgone.so")
    report = _doctor("--loader-log")
    assert f"crash.json: {tmp_path}/libcrash.so crashes the process with SIGSEGV" in report
    assert f"gone.json points at a missing library, {tmp_path}/libgone.so" in report
    assert "llvmpipe" in next(line for line in report.splitlines() if "the test kernel passes" in line)
    assert "lavapipe.json" in report.partition("the loader's log")[2]


def test_a_healthy_device_passes_and_lists_what_is_emulated(tmp_path, monkeypatch):
    _add_lavapipe(tmp_path)
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    sections = dict(Examination(120, "vulkan", "pi5").sections())
    assert [
        each
        for name, found in sections.items()
        for each in found
        if each.status == "fault" and name != "cuda"
    ] == []
    (tested,) = sections["chosen device"]
    assert "(profile pi5)" in tested.text
    assert "int64, " in tested.detail


def test_a_hanging_driver_is_given_up_on(install):
    finding = _judge(install("hang", source="void *vk_icdGetInstanceProcAddr() { for (;;) pause(); }"), 3)
    assert finding.status == "fault"
    assert "libhang.so hangs" in finding.text


def test_a_driver_that_needs_static_tls_gets_the_preload_that_cures_it(install):
    source = """
        __attribute__((tls_model("initial-exec"))) __thread char state[100000];
        void *vk_icdGetInstanceProcAddr() { state[0] = 1; return 0; }
    """
    manifest = install("tls", source=source)
    assert _judge(manifest).remedy.endswith(f"LD_PRELOAD={manifest.library}")
    assert (
        "load_error"
        not in ask(["survey", "vulkan", manifest.library], {"LD_PRELOAD": manifest.library}, 120).answer
    )


@pytest.mark.parametrize(
    ("library", "words"),
    [("libabsent.so.1", "points at a missing library"), ("libm.so.6", "is not a driver")],
)
def test_a_library_that_the_system_must_find(install, library, words):
    assert words in _judge(install("bare", library)).text


def test_no_loader(tmp_path):
    (tmp_path / "libvulkan.so.1").touch()
    (finding,) = judge_backend("vulkan", ask(["survey", "vulkan"], {"LD_LIBRARY_PATH": str(tmp_path)}, 120))
    assert "the Vulkan loader is not installed" in finding.text
    assert "libvulkan1" in finding.remedy


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe\x00",
        b'{"ICD": 1}',
        b'{"ICD": {"library_path": "a\\u0000"}}',
        b"[" * 10**5,
    ],
    ids=len,
)
def test_a_damaged_manifest(tmp_path, content):
    (tmp_path / "vulkan/bad.json").write_bytes(content)
    (manifest,) = manifests_of("vulkan")
    assert "bad.json is not a valid manifest" in manifest.fault.text


def test_manifests_are_found_where_the_loaders_look(install, tmp_path, monkeypatch):
    (tmp_path / "opencl/gone.icd").write_text("/absent/libgone.so\n")
    assert "missing library, /absent/libgone.so" in manifests_of("opencl")[0].fault.text
    manifest = install("mine", "libmine.so")
    monkeypatch.delenv("VK_DRIVER_FILES")
    monkeypatch.setenv("VK_ICD_FILENAMES", f"{manifest.path}{os.pathsep}{tmp_path}/typo.json")
    found, typo = manifests_of("vulkan")
    assert (found, typo.fault.remedy) == (manifest, "Correct or unset VK_ICD_FILENAMES.")
    monkeypatch.delenv("VK_ICD_FILENAMES")
    (tmp_path / "share/vulkan").mkdir(parents=True)
    (tmp_path / "vulkan").rename(tmp_path / "share/vulkan/icd.d")
    monkeypatch.setenv("XDG_DATA_DIRS", str(tmp_path / "share"))
    assert manifests_of("vulkan")[-1].library == "libmine.so"


def test_a_gpu_that_cannot_be_opened_leaves_a_software_driver(tmp_path, monkeypatch):
    node = tmp_path / "dev/dri/renderD128"
    node.parent.mkdir(parents=True)
    node.touch()
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: path != node)  # root may open anything
    (denied,) = machine.permission_faults()
    assert f"usermod -aG {node.group()}" in denied.remedy
    chosen = Examination(1)._default(Reply({"spec": "vulkan:0", "name": "llvmpipe", "kind": "cpu"}, "", ""))
    assert chosen.status == "fault"
    assert f"a software driver, although there is a GPU ({node})" in chosen.text
    assert "Unset VK_DRIVER_FILES" in chosen.remedy


@pytest.mark.parametrize(("display", "words"), [("", "try DISPLAY=:0"), ("localhost:10.0", "DISPLAY unset")])
def test_nvidia_over_ssh(install, monkeypatch, display, words):
    manifest, silent = install("nvidia_icd", "libGLX_nvidia.so.0"), Reply({"devices": []}, "", "")
    assert "DISPLAY" not in judge_driver("vulkan", manifest, silent).remedy
    monkeypatch.setenv("SSH_TTY", "/dev/pts/0")
    monkeypatch.setenv("DISPLAY", display)
    assert words in judge_driver("vulkan", manifest, silent).remedy


def test_nvrtc_missing_or_newer_than_the_driver(monkeypatch):
    pytest.importorskip("cuda.bindings.driver")
    from caulk._runtime.drivers import discovery
    from caulk._runtime.drivers.cuda import describe, nvrtc

    def remedy():
        monkeypatch.setattr(discovery, "_surveys", {})
        answer = {
            "loader": "NVIDIA's driver",
            "devices": [],
            "reason": discovery.survey("cuda").absence_reason,
        }
        return judge_backend("cuda", Reply(answer, "", ""))[-1].remedy

    monkeypatch.setattr(describe.cu, "cuInit", lambda flags: (0,))
    monkeypatch.setattr(describe.cu, "cuDriverGetVersion", lambda: (0, 11040))
    assert "Upgrade NVIDIA's driver" in remedy()
    monkeypatch.delattr("cuda.bindings.nvrtc")
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    monkeypatch.setattr(nvrtc, "_library", nvrtc._library.__wrapped__)
    assert remedy() == "Run `pip install nvidia-cuda-nvrtc`."


def test_a_device_that_computes_wrongly_is_a_fault():
    device = {"spec": "vulkan:0", "name": "Odd", "driver": "1.0"}
    (finding,) = judge_test(device, Reply({"is_right": False}, "", ""))
    assert (finding.status, finding.text) == (
        "fault",
        "vulkan:0  Odd (1.0): the test kernel gives wrong results",
    )


def test_a_driver_chosen_by_its_manifest_is_the_only_one_loaded(install, script, tmp_path):
    support.require(LAVAPIPE.exists(), "tools/drivers/setup provides lavapipe")
    install("crash", source="void *vk_icdGetInstanceProcAddr() { raise(SIGSEGV); return 0; }")
    (tmp_path / "My Driver.json").write_text(LAVAPIPE.read_text())
    (tmp_path / "empty.json").touch()
    source = """
        import os, pytest
        before, gpu = dict(os.environ), ck.device("vulkan:My Driver.json")
        assert "llvmpipe" in gpu.name and ck.device(gpu.spec) is gpu and before == os.environ
        assert ck.device(gpu, "pi5").name == gpu.name
        out = np.zeros(3, np.int32)
        double.over(3, device=gpu)(np.arange(3, dtype=np.int32), out)
        print(out)
        with pytest.raises(ValueError, match="no Vulkan driver manifest"):
            ck.device("vulkan:absent.json")
        with pytest.raises(ck.DeviceError, match="empty.json gives no device"):
            ck.device("vulkan:empty.json")
    """
    assert script(source).stdout == "[0 2 4]\n"
