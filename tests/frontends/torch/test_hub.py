"""`hf:` names, against a stand-in for the Hub on this machine, and the configs of timm and diffusers."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import modelviz as mv
from support import cli, need_module

need_module("transformers")
constants = need_module("huggingface_hub.constants")

BERT = {"model_type": "bert", "num_hidden_layers": 1, "hidden_size": 24}
FILES = {
    "/org/found/resolve/main/config.json": BERT,
    "/org/found/resolve/v2/config.json": {**BERT, "hidden_size": 48},
    "/org/found/resolve/main/part/config.json": {**BERT, "hidden_size": 12},
    "/org/remote/resolve/main/config.json": {"model_type": "own", "auto_map": {"AutoModel": "own.Model"}},
    "/org/other/resolve/main/config.json": {"name": "something else"},
}
REFUSALS = {
    "/org/gated/": (403, "GatedRepo"),
    "/org/found/resolve/main/": (404, "EntryNotFound"),
    "/org/found/": (404, "RevisionNotFound"),
    "/": (404, "RepoNotFound"),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if "/resolve/" in self.path:  # a file, and not one of the client's own questions
            self.server.asked.append(self.path)
        body = json.dumps(FILES.get(self.path, {})).encode()
        if self.path in FILES:
            self.send_response(200)
            self.send_header("ETag", f'"{list(FILES).index(self.path)}"')
            self.send_header("X-Repo-Commit", ("b" if "/v2/" in self.path else "a") * 40)
        else:
            status, code = next(answer for start, answer in REFUSALS.items() if self.path.startswith(start))
            self.send_response(status)
            self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *words):
        pass


@pytest.fixture
def hub(write, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        for holder in constants, need_module("huggingface_hub.file_download"):  # older versions keep a copy
            monkeypatch.setattr(holder, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        resolve = socket.getaddrinfo

        def only_the_stand_in(host, port, *rest, **options):
            if (host, port) != server.server_address:
                pytest.fail(f"the client asked for {host}, which is not the stand-in")
            return resolve(host, port, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_the_stand_in)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / ".cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()
    if reset := getattr(need_module("huggingface_hub.utils"), "reset_sessions", None):
        reset()  # an older version's session stays offline


@pytest.mark.parametrize(("name", "width"), [("org/found", 24), ("org/found@v2", 48), ("org/found/part", 12)])
def test_only_the_config_is_fetched(hub, name, width):
    assert mv.check(f"hf:{name}").outputs["last_hidden_state"] == f"f32[batch, seq, {width}]"
    assert hub.asked and all(path.endswith("/config.json") for path in hub.asked)


def test_it_works_in_commands_settings_and_markers(hub, write):
    write("pyproject.toml", '[tool.modelviz]\nmodels = ["hf:org/found"]')
    write("docs/page.md", "<!-- modelviz hf:org/found -->\n<!-- /modelviz -->\n")
    assert [cli(*words).exit_code for words in (["check"], ["embed", "docs/page.md"])] == [0, 0]
    assert cli("render", "hf:org/found").exit_code == 0
    assert Path("found.svg").exists() and Path("docs/found.svg").exists()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("org/missing", "the Hub has no such model"),
        ("org/gated", "is gated"),
        ("org/found@v9", "no revision 'v9'"),
        ("org/found/none", "has no none/config.json"),
        ("org/remote", "never runs"),
        ("org/other", "is not one of transformers, timm or diffusers"),
        ("org/found/../..", "not the id of a model"),
        ("", "not the id of a model"),
    ],
)
def test_what_is_wrong_is_said(hub, name, words):
    result = cli("check", f"hf:{name}")
    assert result.exit_code == 2 and words in result.stderr
    assert all(path.endswith("/config.json") for path in hub.asked)


@pytest.mark.parametrize("is_declared", [True, False])
def test_offline_the_cache_is_used(hub, monkeypatch, is_declared):
    assert mv.check("hf:org/found").ok
    hub.shutdown(), hub.server_close()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_declared)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert mv.check("hf:org/found").ok
    result = cli("check", "hf:org/uncached")
    assert result.exit_code == 2 and "not in the cache" in result.stderr
    assert ("HF_HUB_OFFLINE" if is_declared else "can't be reached") in result.stderr


@pytest.mark.slow
def test_a_timm_config(write):
    need_module("timm")
    config = {"architecture": "resnet10t", "num_classes": 7, "pretrained_cfg": {"input_size": [1, 64, 64]}}
    report = mv.check(write("config.json", json.dumps({**config, "model_args": {"checkpoint_path": "a.pt"}})))
    assert list(report.outputs.values()) == ["f32[batch, 7]"]
    assert "f32[batch, 1, 64, 64]" in report.diagnostics[0].message
    for name in "hf-hub:org/resnet18", "resnet1800":
        with pytest.raises(mv.ModelvizError, match="timm .* has no"):
            mv.check(write("config.json", json.dumps({**config, "architecture": name})))


@pytest.mark.slow
def test_a_diffusers_config(write):
    need_module("diffusers")
    config = {
        "_class_name": "UNet2DConditionModel",
        "sample_size": 16,
        "block_out_channels": [32],
        "down_block_types": ["CrossAttnDownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "layers_per_block": 1,
        "cross_attention_dim": 20,
    }
    report = mv.check(write("unet/config.json", json.dumps(config)), vars={"out_channels": "5"})
    assert (report.outputs, report.unchecked) == ({"sample": "f32[batch, 5, 16, 16]"}, [])
    with pytest.raises(mv.ModelvizError, match="is not a model"):
        mv.check(write("config.json", '{"_class_name": "DDPMScheduler"}'))
