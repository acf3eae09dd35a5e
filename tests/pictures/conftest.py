import os
import sys

import pytest

from support import need_program, report_of_text

HOSTILE = [
    "<script>", 'a"b', "end", "%%", "\\N", "x:y", "模型", "direction LR", "a&amp;b", "`q`", "**b**", "_i_", "]]>",
    "$$x$$", "fa:fa-car", "#35;", "back\\", "{a|b}", "- item", "1. item", "[a](b)", "style x:#f;", "%%{init}%%",
]  # fmt: skip


@pytest.fixture(params=["system", "bundled"])
def engine(request, monkeypatch):
    """Runs a test with the system's dot, and on a PATH without one."""
    if request.param == "system":
        need_program("dot")
    else:
        monkeypatch.setenv("PATH", os.devnull)
        assert os.path.isabs(sys.executable)


@pytest.fixture(scope="session")
def hostile():
    """Names that mean something in some format, and a report that uses each for a layer and for a block."""
    import json

    layers = [{"name": name, "op": "relu"} for name in HOSTILE]
    named = {"name": "<b>&\\N", "inputs": {"x": "f32[4]"}, "layers": layers}
    blocks = {"pair": {"inputs": ["x"], "layers": ["relu", "tanh"]}}
    framed = {**named, "blocks": blocks, "layers": [{"name": name, "op": "pair"} for name in HOSTILE]}
    return HOSTILE, report_of_text(json.dumps(named)), report_of_text(json.dumps(framed))
