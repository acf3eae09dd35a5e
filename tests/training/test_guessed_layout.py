"""A guess puts the batch first. A model that takes the sequence first is not blamed for that."""
# ruff: noqa: E501

import pytest

import modelviz as mv
from frontends.torch.one_liners import source_of
from support import SAMPLES, need_module

need_module("torch")

WORDS = "self.e = nn.Embedding(50, 8); self.o = nn.Linear(8, 50)"
ATTENTION = "self.t = nn.TransformerEncoderLayer(8, 2, 16)"


@pytest.mark.parametrize(
    "case",
    [
        f"{WORDS}; self.r = nn.LSTM(8, 8) | return self.o(self.r(self.e(x))[0]).view(-1, 50).log_softmax(1)",
        f"{WORDS}; self.r = nn.GRU(8, 8) | return self.o(self.r(self.e(x))[1][-1])",
        f"{WORDS}; self.r = nn.GRU(8, 8) | return self.o(self.r(self.e(x))[0][-1])",
        f"{WORDS}; self.r = nn.GRU(8, 8) | y = self.r(self.e(x))[0];return self.o((y.softmax(0) * y).sum(0))",
        f"{WORDS}; {ATTENTION} | return self.o(self.t(self.e(x)).mean(0))",
        f"{WORDS}; {ATTENTION}; self.p = nn.Embedding(99, 8) | return self.o(self.t(self.e(x) + self.p(torch.arange(len(x), device=x.device))[:, None]))",
        f"{WORDS}; self.r = nn.LSTM(8, 8) | return F.cross_entropy(self.o(self.r(self.e(x[:-1]))[0]).flatten(0, 1), x[1:].flatten())",
        f"{WORDS}; self.r = nn.LSTM(8, 8) | return self.o(self.r(self.e(x))[0].permute(1, 2, 0).amax(2))",
        "self.r = nn.LSTM(8, 8); self.o = nn.Linear(8, 1) | return self.o(self.r(x)[0])",
        "self.r = nn.LSTM(8, 8); self.o = nn.Linear(8, 1) | return self.o(self.r(x)[0][-1]).squeeze(1)",
        "self.a = nn.MultiheadAttention(8, 2) | return self.a(x, x, x)[0]",
    ],
)
def test_a_model_that_takes_the_sequence_first_is_silent(tmp_path, case):
    (tmp_path / "net.py").write_text(source_of(case))
    found = mv.check(f"{tmp_path}/net.py:Net").diagnostics
    assert found[0].code == "guessed-input" and {each.severity for each in found} == {"note"}


@pytest.mark.parametrize("inputs", [None, {"words": "i64[2, 24]", "labels": "i64[2]"}])
def test_labels_show_which_axis_is_the_batch(inputs):
    report = mv.check(f"{SAMPLES}/broken/trains_badly.py:Classifier", inputs)
    (found,) = (each for each in report.diagnostics if each.code == "mixes-samples")
    assert found.evidence.startswith("in eval mode, changing sample 0 moved")
