"""Without its extra, a model gets the command that installs it."""

import os

import pytest

from support import SAMPLES, process

# Installed packages are hidden from the finder that knows them; a plain folder can still be imported.
HIDING = """
import sys
from importlib.machinery import PathFinder

def find_spec(name, path=None, target=None, real=PathFinder.find_spec):
    if name in ("torch", "transformers", "onnx"):
        path = [folder for folder in sys.path if "-packages" not in folder]
    return real(name, path, target)

PathFinder.find_spec = find_spec
"""


@pytest.fixture(autouse=True)
def hidden(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("hiding")
    (folder / "sitecustomize.py").write_text(HIDING)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def check(folder, *arguments):
    return process("check", *arguments, cwd=folder)


@pytest.mark.parametrize(
    ("file", "text", "extra"),
    [
        ("net.py", "import torch\nmodel = torch.nn.ReLU()", "torch"),
        ("torch/net.py", "import torch\nmodel = torch.nn.ReLU()", "torch"),
        ("torch/net.py", "from torch import nn\nmodel = nn.ReLU()", "torch"),
        ("config.json", '{"model_type": "gpt2"}', "transformers"),
        ("model.onnx", "\x08\x08", "onnx"),
    ],
)
def test_the_install_command_is_given(tmp_path, file, text, extra):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    run = check(tmp_path, file)
    assert run.returncode == 2
    assert f'pip install ".[{extra}]"' in run.stderr


def test_declared_models_need_no_extra():
    assert check(SAMPLES, "gpt2.yaml", "gpt2.py").returncode == 0
