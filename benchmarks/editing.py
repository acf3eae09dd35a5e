"""The time from an edit to its diagnostics, as an editor sees it. Prints it for one model: editing.py FILE OLD NEW.

Each edit swaps OLD and NEW in the file's text. OLD is right and NEW is a fault.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

EDITS = 6


def seconds_to_diagnostics(file: Path, right: str, wrong: str) -> float:
    with subprocess.Popen(["modelviz", "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(method: str, params: object, **more: object) -> None:
            assert server.stdin
            body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
            server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            server.stdin.flush()

        def receive() -> Any:
            assert server.stdout
            length = int(server.stdout.readline().split()[1])
            while server.stdout.readline().strip():
                pass
            return json.loads(server.stdout.read(length))

        uri, good = file.absolute().as_uri(), file.read_text()
        send("initialize", {"capabilities": {}, "rootUri": Path.cwd().as_uri()}, id=0)
        receive()
        send(
            "textDocument/didOpen",
            {"textDocument": {"uri": uri, "languageId": "", "version": 0, "text": good}},
        )
        receive()
        times = []
        for version in range(1, EDITS + 3):
            text, document = (
                good.replace(right, wrong) if version % 2 else good,
                {"uri": uri, "version": version},
            )
            file.write_text(text)
            start = time.perf_counter()
            send("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
            if file.suffix == ".py":
                send("textDocument/didSave", {"textDocument": document})
            found = receive()["params"]["diagnostics"]
            times.append(time.perf_counter() - start)
            errors = [each.get("code") for each in found if each["severity"] == 1]
            if len(errors) != version % 2 or None in errors:
                sys.exit(f"after edit {version}, the server said {found}")
    return statistics.mean(times[2:])  # the worker may still be getting ready during the first two


if __name__ == "__main__":
    print(seconds_to_diagnostics(Path(sys.argv[1]), *sys.argv[2:]))
