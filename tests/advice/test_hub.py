"""Hub models, through the real client and a stand-in for the Hub on the loopback interface."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cli import ROOT, gpucheck
from tests.support.models import LLAMA_8B, header

pytest.importorskip("huggingface_hub")

FILES = {
    "config.json": json.dumps(LLAMA_8B | {"auto_map": {"AutoModel": "modeling.Model"}}).encode(),
    "model.safetensors": header({"model.layers.0.mlp.up_proj.weight": ("BF16", [2**15, 2**15])}),
    "modeling.py": b"raise SystemExit",
}
SHARDS = {f"model.layers.{layer}.mlp.up_proj.weight": f"model-{layer}.safetensors" for layer in range(20)}
SHARDED = {
    "config.json": FILES["config.json"],
    "model.safetensors.index.json": json.dumps({"weight_map": SHARDS}).encode(),
} | {shard: header({tensor: ("BF16", [2**13, 2**13])}) for tensor, shard in SHARDS.items()}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path.rpartition("/")[2], self.headers["Range"]))
        name, file = self.path.split("/")[2], self.path.rpartition("/")[2]
        content = (SHARDED if name == "sharded" else FILES).get(file)
        refusals = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound")}
        status, code = refusals.get(name, (200, "") if content else (404, "EntryNotFound"))
        body = content if status == 200 else b""
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": f'"{len(body)}"'}
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and file == self.server.trickles:
            self.trickle(body)
        elif self.command == "GET":
            self.wfile.write(body)

    def trickle(self, body):
        """Too slowly to end, too fast for a socket's timeout."""
        with contextlib.suppress(OSError):
            for byte in body:
                self.wfile.write(bytes([byte]))
                time.sleep(0.5)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.trickles = [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pointed_at(port, tmp_path):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
    return env | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}


def ask(model, port, tmp_path, **variables):
    env = pointed_at(port, tmp_path) | variables
    return gpucheck("recommend", "--gpu", "4090", "--model", model, "--json", env=env)


def test_only_the_config_and_the_headers_are_read(hub, tmp_path):
    result = ask("https://huggingface.co/acme/open", hub.server_port, tmp_path)
    advice = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    assert advice["memory"]["parts"]["Weights"] == 2**31
    assert '"acme/open"' in advice["snippet"]
    assert "trust_remote_code" not in advice["snippet"]
    fetched_whole = {name for method, name, span in hub.requests if method == "GET" and not span}
    assert fetched_whole & FILES.keys() == {"config.json"}


@pytest.mark.parametrize(
    ("model", "variables", "cause"),
    [
        ("acme/gated", {}, "gated"),
        ("acme/missing", {}, "no such model"),
        ("acme/open", {"HF_HUB_OFFLINE": "1"}, "offline"),
    ],
)
def test_a_refusal_names_its_cause(hub, tmp_path, model, variables, cause):
    result = ask(model, hub.server_port, tmp_path, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr.replace(model, "")
    assert "--model 8B" in result.stderr
    assert result.stderr.count("\n") == 1


def test_the_callers_hub_settings_are_left_as_they_were(hub, tmp_path):
    program = (
        "import gpucheck, huggingface_hub as hub; hub.logging.set_verbosity_info();"
        "gpucheck.recommend('acme/open', gpu='T4');"
        "print(hub.logging.get_verbosity(), hub.utils.are_progress_bars_disabled())"
    )
    variables = os.environ | pointed_at(hub.server_port, tmp_path)
    variables.pop("HF_HUB_DISABLE_PROGRESS_BARS", None)
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, cwd=ROOT).split() == [
        b"20",
        b"False",
    ]


def test_a_cache_that_cannot_be_written_is_not_called_offline(hub, tmp_path):
    result = ask("acme/open", hub.server_port, tmp_path, HF_HUB_CACHE="/dev/null/hub")
    assert (result.returncode, "HF_HOME" in result.stderr) == (2, True)


def test_every_shard_is_counted(hub, tmp_path):
    advice = json.loads(ask("acme/sharded", hub.server_port, tmp_path).stdout)
    assert advice["memory"]["parts"]["Weights"] == len(SHARDS) * 2**27


@pytest.mark.parametrize(("file", "code"), [("model-11.safetensors", 0), ("config.json", 2)])
def test_an_answer_that_never_ends_is_given_up(hub, tmp_path, file, code):
    hub.trickles = file
    result = ask("acme/sharded", hub.server_port, tmp_path, HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert result.returncode == code
    assert "the Hub gave no whole answer in 3 s" in (result.stderr if code else result.stdout)


def test_an_unreachable_hub(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        result = ask("acme/open", not_listening.getsockname()[1], tmp_path)
    assert result.returncode == 2
    assert "could not be reached" in result.stderr
