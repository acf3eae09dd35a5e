"""`check --watch`. tests/pictures has `render --watch`."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import pytest

from support import cli


@contextmanager
def watching(*arguments):
    """Gives a function that waits for the next run, and returns what that printed."""
    with subprocess.Popen(
        [Path(sys.executable).with_name("modelviz"), "check", "--watch", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(120)),
    ) as watcher:
        try:
            yield lambda: "".join(takewhile(lambda line: not line.startswith("watching"), watcher.stdout))
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait(20) == 130
        finally:
            watcher.kill()


def test_a_change_to_an_imported_module_is_seen_by_the_same_worker(write):
    write("layers/deep/sizes.py", "import os\nprint('worker', os.getppid())\nUNITS = 2\n")
    write(
        "net.py",
        "from modelviz import *\nfrom layers.deep.sizes import UNITS\nmodel = Dense(UNITS)(Input('x', 'f32[1, 4]'))\n",
    )
    sizes = Path("layers/deep/sizes.py")
    good = sizes.read_text()
    with watching("net.py", "--timeout", "3") as next_run:
        worker, verdict = next_run().splitlines()
        assert "gives f32[1, 2]" in verdict
        for text, said in (
            ("import os\nos.abort()", "crashed"),
            ("UNITS = (", "SyntaxError"),
            (good.replace("2", "7"), "f32[1, 7]"),
        ):
            sizes.write_text(text)
            assert said in (printed := next_run())
        assert worker in printed


def test_new_models_and_settings_are_seen(write):
    model = "inputs: {x: 'f32[4, 1]'}\nlayers: [squeeze]\n"
    write("models/a.yaml", model)
    with watching() as next_run:
        assert "squeeze-all" in next_run()
        write("models/b.yaml", model)
        assert "b.yaml" in next_run()
        write("pyproject.toml", "[tool.modelviz")
        assert "not valid TOML" in next_run()
        write("pyproject.toml", "[tool.modelviz]\nignore = ['squeeze-all']")
        assert "2 diagnostics ignored" in next_run()


@pytest.mark.parametrize("flag", ["--fix", "--diff"])
def test_it_never_fixes(models, flag):
    assert cli("check", "bad.yaml", "--watch", flag).exit_code == 2
