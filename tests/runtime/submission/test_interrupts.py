"""Ctrl-C leaves a device usable, and ends a process whose kernel never does."""

import os
import signal
import subprocess
import sys

import pytest
import random_interrupts
import support

from caulk._system.scopes import AttributeScope


def test_work_is_right_after_an_interrupt(native):
    assert [found for seed in range(36) if (found := random_interrupts.check(seed, native))] == []


@pytest.mark.parametrize("place", ["__enter__", "_assign", "_leave", "_restore"])
def test_a_scope_ends_even_if_its_exit_is_interrupted(place):
    class Owner:
        value = "before"

    def interrupt(frame, event, _):
        if frame.f_code.co_name == place and event in ("call", "return"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        with AttributeScope(Owner, "value", "during"):
            assert Owner.value == "during"
    assert Owner.value == "before"


ENDLESS = """
import atexit, os, signal, sys, threading, time
import numpy as np
import caulk as ck

signal.signal(signal.SIGINT, signal.default_int_handler)
atexit.register(print, "handlers ran")
unclosed = open(sys.argv[2], "w")
unclosed.write("kept")

@ck.kernel
def spin(flag):
    while ck.atomic_add(flag, 0, 0) != 0:
        pass

device = ck.device(sys.argv[1])
flag = device.zeros(1, np.int32)
with device.timer():
    spin.over(1)(flag)
spin.over(1)(device.array(np.int32([1])))
(timer := threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))).daemon = True
timer.start()
"""
ENDINGS = {
    "reading": ("with device.timer(): flag.numpy()", -signal.SIGINT),
    "uploading": ("device.array(np.zeros(1 << 22))", -signal.SIGINT),
    "launching": ("while True: spin.over(1)(flag)", -signal.SIGINT),
    "elsewhere": ("time.sleep(60)", -signal.SIGINT),
    "caught": ("try: device.synchronize()\nexcept KeyboardInterrupt: sys.exit(7)", 7),
    "exiting": ("", 0),
}


@pytest.mark.parametrize("driver", support.SOFTWARE)
def test_ctrl_c_ends_a_process_whose_kernel_is_endless(driver, tmp_path):
    spec, children = support.require_device(support.SOFTWARE[driver]), {}
    try:
        for name, (ending, _) in ENDINGS.items():
            (script := tmp_path / f"{name}.py").write_text(ENDLESS + ending)
            command = [sys.executable, script, spec, tmp_path / name]
            environment = os.environ | {"CAULK_DEBUG": "0"}
            children[name] = subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True)
        for name, child in children.items():
            printed, errors = child.communicate(timeout=120)
            found = child.returncode, printed, (tmp_path / name).read_text()
            assert found == (ENDINGS[name][1], "handlers ran\n", "kept"), (name, errors)
    finally:
        for child in children.values():
            child.kill()
