"""A write that fails is named, and is never the model's fault."""

import subprocess
import sys

import pytest

from support import need_module, process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and a limit on file size")
NET = 'import torch\nprint("hello")\nmodel = torch.nn.Linear(8, 2)\n'
CHECK = "check", "net.py", "--input", "x=f32[batch, 8]"


@pytest.fixture(autouse=True)
def no_byte_code(monkeypatch):
    """Or Python would leave cut-off byte code for other tests."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def small_files():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))


@pytest.mark.slow
def test_a_script_may_print_to_a_full_disk(write):
    need_module("torch")
    write("net.py", NET)
    with open("/dev/full", "w") as full:
        assert process(*CHECK, capture_output=False, stdout=subprocess.DEVNULL, stderr=full).returncode == 0


@pytest.mark.slow
def test_a_report_that_doesnt_fit_on_the_disk(write):
    need_module("torch")
    write("net.py", NET)
    done = process(*CHECK, preexec_fn=small_files)
    assert done.returncode == 2 and "File too large" in str(done.stderr)


def test_a_picture_that_doesnt_fit_on_the_disk(write):
    write("net.yaml", 'inputs: {x: "f32[batch, 8]"}\nlayers: [{op: dense, units: 2}]\n')
    done = process("render", "net.yaml", "-o", "net.png", preexec_fn=small_files)
    assert done.returncode == 2 and "File too large" in str(done.stderr)
