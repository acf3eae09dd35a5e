"""What Python's own functions don't reach: C code, other programs and the network. None of it needs PyTorch."""

import json
import os
import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import modelviz as mv
from support import cli, lacking, need_module

MODEL = '\nimport modelviz as mv\nmodel = mv.Model(mv.Dense(2)(mv.Input("x", "f32[b, 3]")))\n'
START = "import ctypes, os, shutil, subprocess, sys, threading, urllib.request\n"

PROGRAMS = """
os.system("rm -rf out && mkdir made")
subprocess.run(["rm", "-rf", "out"])
subprocess.run("echo lost > out/best.pt", shell=True)
subprocess.run([sys.executable, "-c", "open('out/best.pt', 'w')"])
os.popen("mv out moved").read()
""".strip().splitlines()

IN_C = """
ctypes.CDLL(None).fopen(b"out/best.pt", b"w")
ctypes.CDLL(None).fopen(b"new", b"w")
ctypes.CDLL(None).truncate(b"out/best.pt", 0)
t = threading.Thread(target=ctypes.CDLL(None).unlink, args=(b"out/best.pt",)); t.start(); t.join()
""".strip().splitlines()


@pytest.fixture
def landlock():
    try:
        need_module("landlockpy").Ruleset().close()
    except OSError:
        lacking("a kernel with Landlock")


@pytest.fixture
def check(write):
    """Gives the exit status and the diagnostics, and fails if a file has changed."""
    write("out/best.pt", "trained")

    def check(code, *flags):
        write("net.py", START + code + MODEL)
        before = contents()
        result = cli("check", "net.py", "--format=json", *flags)
        assert flags or contents() == before
        report = json.loads(result.stdout)
        said = [each["message"] for model in report["models"] for each in model["diagnostics"]]
        return result.exit_code, said + [each["reason"] for each in report["failed"]]

    return check


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            requests.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"data")

        do_GET = do_POST = answer

    requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}", requests
        served.shutdown()


@pytest.mark.parametrize("code", PROGRAMS + IN_C)
def test_the_kernel_refuses_programs_and_c(landlock, check, code):
    assert check(code) == (0, [])


@pytest.mark.skipif(sys.platform == "win32", reason="uses Unix's programs")
@pytest.mark.parametrize("code", PROGRAMS)
def test_without_a_wall_a_program_is_held_back(write, code):
    write("out/best.pt", "trained")
    path = write("net.py", START + code + MODEL)
    before = contents()
    [note] = mv.check(path).diagnostics
    assert (note.message.startswith("the program "), contents()) == (True, before)


def test_a_program_that_only_reads_or_writes_temporary_files_works(landlock, check):
    code = (
        "assert subprocess.check_output('f=$(mktemp); cp out/best.pt $f; cat $f', shell=True) == b'trained'"
    )
    assert check(code) == (0, [])


@pytest.mark.parametrize(
    "code",
    ["subprocess.run(['mkdir', 'made'], check=True)", "os.system('mkdir made'); open('made/log', 'w')"],
)
def test_a_refusal_is_never_the_models_fault(landlock, check, code):
    status, [reason] = check(code)
    assert (status, "needs something that a check holds back" in reason) == (2, True)
    status, [note] = check(MODEL + code)
    assert (status, "needs something that was held back" in note) == (0, True)


def test_a_database_is_changed_only_in_its_copy(check):
    with closing(sqlite3.connect("runs.db")) as database, database:
        database.execute("create table runs as select 0.97")
    code = """
import sqlite3
assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == [(0.97,)]
sqlite3.connect("file:runs.db?mode=rw", uri=True).execute("drop table runs")
sqlite3.connect("runs.db").execute("create table runs(x)")
"""
    assert check(code) == (0, ["the script's change to runs.db was held back"])


def test_a_tokenizer_saves_to_the_overlay(check):
    need_module("tokenizers")
    code = "from tokenizers import *; Tokenizer(models.BPE()).save('out/best.pt'); Tokenizer.from_file('out/best.pt')"
    assert check(code) == (0, ["the script's change to out/best.pt was held back"])


def test_allowed_writes_are_real_and_no_others(landlock, check, write):
    code = """
if not os.path.exists("data"):
    os.mkdir("data")
    open("part", "w").write("fetched")
    os.rename("part", "data/a")
    os.system("cp data/a data/b; cp data/a c")
os.rename("data/a", "moved")
open("log.txt", "w").write("one")
"""
    check(code, "--allow-write=data", "--allow-write=log.txt", "--allow-write=unused")
    found = {
        str(path): data for path, data in contents().items() if path.parts[0] not in ("out", "net.py", ".git")
    }
    assert found == {"data": False, "data/a": b"fetched", "data/b": b"fetched", "log.txt": b"one"}
    write("pyproject.toml", '[tool.modelviz]\nallow-write = ["data"]')
    check("os.remove('data/b')", "--strict")
    assert os.listdir("data") == ["a"]


def test_a_check_connects_to_nothing(landlock, check, server):
    address, requests = server
    fetch = f"urllib.request.urlopen('{address}')"
    assert check(fetch)[0] == 2
    assert check(f"try: {fetch}\nexcept OSError: pass") == (0, ["a connection to 127.0.0.1 was held back"])
    assert check(f'subprocess.run([sys.executable, "-c", "import urllib.request; {fetch}"])') == (0, [])
    assert requests == []


def test_only_a_hubs_client_fills_its_cache(landlock, check, server, monkeypatch, tmp_path_factory):
    need_module("torch")
    address, requests = server
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TORCH_HOME", str(home))
    cache = home / "hub"
    code = f"""
import torch
os.makedirs("{cache}/checkpoints", exist_ok=True)
torch.hub.download_url_to_file("{address}/w", "{cache}/checkpoints/w", progress=False)
os.system("rm -r {cache}")
shutil.rmtree("{cache}")
"""
    assert check(code)[0] == 0
    assert ((cache / "checkpoints/w").read_bytes(), requests) == (b"data", ["GET /w"])


def test_a_run_fetches_its_data_and_sends_nothing(write, server):
    need_module("torch")
    address, requests = server
    script = f"""
        import contextlib, os, torch, urllib.request
        assert (os.environ["WANDB_MODE"], os.environ["MLFLOW_ALLOW_FILE_STORE"]) == ("disabled", "true")
        urllib.request.urlretrieve("{address}/data", "data.bin")
        with contextlib.suppress(OSError):
            urllib.request.urlopen("{address}/runs", b"a new run")
        model = torch.nn.Linear(os.path.getsize("data.bin"), 2)
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        while True:
            try:
                try:
                    optimiser.zero_grad()
                    model(torch.randn(3, 4)).square().mean().backward()
                    optimiser.step()
                    torch.save(model.state_dict(), "last.pt")
                except:
                    pass
            except:
                continue
    """
    write("last.pt", "trained")
    path = write("train.py", script)
    before = contents()
    result = cli("run", "--timeout=100", path)
    assert (result.exit_code, requests, contents()) == (0, ["GET /data"], before)
    assert "the script's change to data.bin and last.pt and an HTTP POST were held back" in result.stdout
