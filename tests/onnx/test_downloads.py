"""Downloads by the hub's own client, from a server that the test runs."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from onnx_support import model

MODEL = model("() => (logits) { logits = Identity(w) }", w=np.float32([[1, 2]])).SerializeToString()
FORBIDDEN = 403, {"X-Error-Message": "blocked by the \x1b[1mproxy"}, b""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        absent = 404, {"X-Error-Code": "EntryNotFound"}, b""
        status, headers, content = self.server.files.get(self.path.partition("/main/")[2], absent)
        self.send_response(status)
        usual = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(content).hexdigest()}
        for name, value in (usual | headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def run(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))
        }
        settings |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }

        def command(files, **environment):
            server.files = files
            arguments = [sys.executable, "-m", "caulk", "run", "hf:owner/name", "--device", "check"]
            done = subprocess.run(arguments, env=settings | environment, capture_output=True, text=True)
            return done.returncode, done.stderr

        yield command
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (FORBIDDEN, "blocked by the \\x1b[1mproxy"),
        ((401, {"X-Error-Code": "GatedRepo"}, b""), "gated repo"),
        ((404, {"X-Error-Code": "RepoNotFound"}, b""), "Repository Not Found"),
        ((404, {"X-Error-Code": "EntryNotFound"}, b""), "has no onnx/model.onnx or model.onnx"),
    ],
    ids=["forbidden", "gated", "no repository", "no file"],
)
def test_a_failed_download_says_why(run, answer, reason):
    code, errors = run({"onnx/model.onnx": answer})
    assert code == 1
    assert reason in errors


def test_offline_only_what_was_never_asked_for_is_missed(run):
    code, errors = run({}, HF_HUB_OFFLINE="1")
    assert (code, "offline mode" in errors.lower()) == (1, True)
    code, errors = run({"model.onnx": (200, {}, MODEL), "config.json": FORBIDDEN})
    assert (code, errors.startswith("caulk: warning: config.json of owner/name cannot")) == (0, True)
    assert run({"model.onnx": (200, {}, MODEL)}) == (0, "")
    assert run({}, HF_HUB_OFFLINE="1") == (0, "")
