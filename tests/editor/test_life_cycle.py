"""The start and the end of the language server, as LSP 3.17 has them."""

import json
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
