"""A bug of ours in an analysis is reported, and what ran before a check doesn't change its answer."""

import subprocess
import sys

import pytest

import modelviz as mv
from modelviz.graphlib.analysis.training import all as analyses
from support import need_module


def fail(*_):
    raise IndexError("planted")


def mixing_model():
    return mv.Model(mv.Softmax(0)(mv.Input("x", "f32[batch, 8]")))


@pytest.mark.parametrize("subject", analyses.ANALYSES)
def test_a_bug_in_an_analysis_is_seen_and_the_others_still_run(subject, monkeypatch):
    monkeypatch.setitem(analyses.ANALYSES, subject, fail)
    found = {d.code: d.message for d in mv.check(mixing_model()).diagnostics}
    assert f"analysis of {subject} with IndexError: planted" in found["internal"]
    assert ("mixes-samples" in found) == (subject != "axes")


def test_a_bug_in_a_rule_inside_a_lowering_is_seen(monkeypatch):
    torch = need_module("torch")
    monkeypatch.setattr(analyses.Steps, "_inferred", fail)
    report = mv.check(
        torch.nn.MultiheadAttention(8, 2), dict.fromkeys(("query", "key", "value"), "f32[5, 3, 8]")
    )
    assert "internal" in [d.code for d in report.diagnostics]


FIRST_CHECK = """
import torch
import modelviz as mv

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropped = torch.nn.Linear(8, 8)

    def forward(self, x):
        state = self.dropped(x)
        return x * torch.arange(8.0, device=x.device).flip(0) ** 2

for _ in range(2):
    print([d.code for d in mv.check(Net(), {"x": "f32[batch, 8]"}).diagnostics])
"""


@pytest.mark.slow
def test_the_first_check_in_a_process_finds_what_the_second_does(tmp_path):
    """PyTorch imports modules during the first trace, which leaves garbage that holds the traced frames."""
    need_module("torch")
    (tmp_path / "net.py").write_text(FIRST_CHECK)
    run = subprocess.run([sys.executable, tmp_path / "net.py"], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["['unused']"] * 2
