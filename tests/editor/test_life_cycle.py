"""The start and the end of the language server, as LSP 3.17 has them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

START = {"id": 2, "method": "initialize", "params": {"processId": None, "rootUri": None, "capabilities": {}}}
PLACE = {"textDocument": {"uri": "file:///m.yaml"}, "position": {"line": 0, "character": 0}}


def send(server, message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    server.stdin.flush()


def ask(server, message):
    send(server, message)
    while True:
        headers = dict(line.lower().split(b":", 1) for line in iter(server.stdout.readline, b"\r\n"))
        if "id" in (reply := json.loads(server.stdout.read(int(headers[b"content-length"])))):
            return reply


@pytest.mark.parametrize(("is_shut_down", "status"), [(True, 0), (False, 1)])
def test_an_early_request_is_refused_and_the_status_tells_of_shutdown(is_shut_down, status):
    command = [str(Path(sys.executable).with_name("modelviz")), "lsp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert (
            ask(server, {"id": 1, "method": "textDocument/hover", "params": PLACE})["error"]["code"] == -32002
        )
        assert "capabilities" in ask(server, START)["result"]
        if is_shut_down:
            ask(server, {"id": 3, "method": "shutdown"})
        send(server, {"method": "exit"})
        assert server.wait(60) == status


@pytest.mark.skipif(sys.platform != "linux", reason="the worker forks only there")
@pytest.mark.parametrize("is_terminated", [False, True])
def test_a_check_that_is_running_at_the_end_leaves_no_folder(write, tmp_path_factory, is_terminated):
    write("pyproject.toml", '[tool.modelviz]\nmodels = ["slow.py"]')
    write("slow.py", text := "import time; print('running'); time.sleep(600)")
    document = {
        "uri": Path("slow.py").absolute().as_uri(),
        "languageId": "python",
        "version": 0,
        "text": text,
    }
    temporary = tmp_path_factory.mktemp("temporary")
    command = [str(Path(sys.executable).with_name("modelviz")), "lsp"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(temporary)}, **pipes) as server:
        ask(server, START)
        send(server, {"method": "textDocument/didOpen", "params": {"textDocument": document}})
        assert b"running\n" in server.stderr
        assert os.listdir(temporary)
        server.terminate() if is_terminated else send(server, {"method": "exit"})
        server.stderr.read()  # until the worker has gone too
    assert not os.listdir(temporary)
