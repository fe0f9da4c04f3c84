import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import caulk as ck


@pytest.fixture
def check():
    return ck.device("check")


@pytest.fixture
def blamed():
    """The comments on the lines of a test file that an error names, in order."""

    def comments(error):
        places = re.findall(r"^(.+\.py):(\d+): ", str(error), re.MULTILINE)
        lines = [Path(name).read_text().splitlines()[int(line) - 1] for name, line in places]
        return [line.partition("  # ")[2] for line in lines]

    return comments


@pytest.fixture
def script(tmp_path):
    """Runs Python that has `np`, `ck` and the kernel `double(source, result)` in a new process."""
    preamble = """
        import numpy as np
        import caulk as ck

        @ck.kernel
        def double(source, result):
            result[ck.global_id(0)] = 2 * source[ck.global_id(0)]
    """

    def run(source, status=0, **environment):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(preamble) + textwrap.dedent(source))
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        done = subprocess.run(
            [sys.executable, path], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
