"""The report on a library's config is kept until something that it follows from changes."""

import json

import pytest

from modelviz.graphlib.frontends import torch as front_end
from support import cli, need_module

need_module("transformers")

CONFIG = {"model_type": "gpt2", "n_layer": 2, "n_embd": 16, "n_head": 2, "vocab_size": 50}


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """One entry for each time that a model is built from its config."""
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    cli("check", tmp_path, "--no-cache")  # the first import of the libraries changes sys.path
    real, made = front_end._load_config, []
    monkeypatch.setattr(front_end, "_load_config", lambda *given: made.append(given) or real(*given))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELVIZ_CACHE", str(tmp_path / "cache"))
    return made


@pytest.mark.parametrize(
    "command", ["render . -o - --format svg", "summary config.json", "check config.json --format json"]
)
def test_a_second_run_says_the_same_and_builds_nothing(builds, command):
    first, second = cli(*command.split()), cli(*command.split())
    assert (first.exit_code, len(builds)) == (0, 1) and second.stdout == first.stdout


def test_another_config_or_flag_or_variable_builds_it_again(builds, tmp_path, monkeypatch):
    def output(*flags):
        return cli("check", "config.json", *flags).stdout

    assert "seq, 16]" in output()
    assert "seq, 32]" in output("--set", "n_embd=32")
    (tmp_path / "config.json").write_text(json.dumps({**CONFIG, "n_embd": 64}))
    assert "seq, 64]" in output()
    output("--no-cache")
    monkeypatch.setenv("TORCH_SOMETHING", "1")
    output()
    assert len(builds) == 5


def test_a_damaged_entry_is_passed_over(builds, tmp_path):
    first = cli("check", "config.json").stdout
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-40])
    assert (cli("check", "config.json").stdout, len(builds)) == (first, 2)
