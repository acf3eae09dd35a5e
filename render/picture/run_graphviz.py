"""Runs Graphviz in a child process: the system's `dot` if there is one, else the copy in pygraphviz."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec

from modelviz.graphlib.base.errors import ModelvizError

SECONDS = 30
"""The longest that Graphviz may take."""

_TOO_LARGE = getattr(signal, "SIGXFSZ", None)
_BUNDLED = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog=sys.argv[2]))
"""


def run_graphviz(source: str, format: str, placed: bool = False) -> bytes:
    """With `placed`, the nodes have their positions already and Graphviz only paints."""
    system, layout = shutil.which("dot"), "nop2" if placed else "dot"
    if not system and not find_spec("pygraphviz"):
        raise ModelvizError(
            "PNG and PDF need Graphviz, and its dot is not on the PATH. Install it (apk add graphviz, "
            "winget install graphviz, apt install graphviz), or draw an SVG, which needs none"
        )
    bundled = [sys.executable, "-P", "-c", _BUNDLED, format, layout]
    command = [system, f"-T{format}", f"-K{layout}"] if system else bundled
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise ModelvizError(
            f"Graphviz took more than {SECONDS} s, the limit for a layout; "
            "draw less with --depth or --focus, or use --format dot"
        ) from None
    if done.returncode == 0 and done.stdout:
        return done.stdout
    said = done.stderr.decode(errors="replace").strip().splitlines()
    reason = said[-1] if said else f"exit status {done.returncode}"
    if re.search("File too large|No space left|quota exceeded", reason) or -done.returncode == _TOO_LARGE:
        raise ModelvizError(
            f"Graphviz can't write its temporary file: {reason if said else 'File too large'}"
        )
    if system:
        raise ModelvizError(f"Graphviz ({system}) failed: {reason}")
    raise ModelvizError(
        f"the Graphviz that comes with pygraphviz failed: {reason}. Install the system's Graphviz "
        "(apt install graphviz, brew install graphviz), or use --format dot or mermaid, which need none"
    )
