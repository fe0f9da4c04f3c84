"""Runs tests, compiles each kernel that they launch for the named GPUs, and hands it to that GPU's compiler.

Usage: python tools/vendor_compile_tests.py [--gpu NAME]... [PYTEST-ARGUMENT]...
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import caulk as ck

VENDOR_COMPILE = Path(__file__).parent / "drivers/vendor-compile"


def compile_launches(folder, gpus, refused):
    """Makes every launch also write its module for each GPU."""
    over, compile = ck.Kernel.over, ck.Kernel.compile

    def also_compiling(kernel, size, group=None, device=None):
        launch = over(kernel, size, group, device)

        def compile_and_launch(*args, **kwargs):
            launch(*args, **kwargs)
            for gpu in gpus:
                try:
                    code = compile(kernel, gpu, *args, group=group, **kwargs).code
                except ck.CaulkError as error:
                    refused.add(f"{gpu} refuses {kernel.__name__}: {error.message}")
                else:
                    name = f"{gpu}-{kernel.__name__}-{hashlib.sha256(code).hexdigest()[:8]}.spv"
                    (folder / name).write_bytes(code)

        return compile_and_launch

    ck.Kernel.over = also_compiling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="append", choices=["pi5", "pi4", "rx6600", "rx7900"])
    options, tests = parser.parse_known_args()
    gpus, refused = options.gpu or ["pi5", "rx6600"], set()
    with tempfile.TemporaryDirectory() as folder:
        compile_launches(Path(folder), gpus, refused)
        statuses = [pytest.main(tests)]
        print(*sorted(refused), sep="\n", flush=True)
        for gpu in gpus:
            modules = sorted(path.name for path in Path(folder).glob(f"{gpu}-*.spv"))
            statuses.append(subprocess.run([VENDOR_COMPILE, gpu, *modules], cwd=folder).returncode)
    return any(statuses)


if __name__ == "__main__":
    sys.exit(main())
