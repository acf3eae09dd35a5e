"""A run in eval mode doesn't show what training does, so it reports only what is wrong in both."""

import pytest
from training.nets import findings, marked_line, source_of

from support import need_module

need_module("torch")

SCALE = (
    "class Scale(nn.Module):;     def __init__(self):;         super().__init__();         "
    "self.gain = nn.Parameter(torch.ones(8));     def forward(self, x):;         return x * self.gain; "
)
LAYERS = f"{SCALE}self.a, self.b, self.norm, self.own = nn.Linear(8, 8), nn.Linear(8, 8), nn.BatchNorm1d(8), Scale()"


def found_in(forward, tmp_path, training=False):
    used = [name for name in ("a", "b", "norm", "own") if f"self.{name}(" in forward]
    idle = "".join(f"; del self.{name}" for name in ("a", "b", "norm", "own") if name not in used)
    source = source_of(f"{LAYERS}{idle}", forward, "x") + f"Net = Net().train({training})\n"
    return findings(source, {"x": "f32[B, 8]"}, tmp_path / "net.py"), source


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "forward",
    [
        "x = self.a(x); x.relu() #!; return x",
        "x = self.a(x); self.norm(x) #!; return x",
        "x = self.a(x); self.own(x) #!; return x",
        "x = self.a(x); y = self.norm(x) #!; return x",
        "h = self.a(x); x = self.b(x).relu() #!; return h",
    ],
)
def test_a_result_that_is_thrown_away_is_found_in_either_mode(forward, training, tmp_path):
    (found,), source = found_in(forward, tmp_path, training)
    assert found.code == "unused"
    assert marked_line(source) in [found.line, *(place.location.line for place in found.related)]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "forward",
    [
        "side = self.b(x); return (self.a(x), side) if self.training else self.a(x)",
        "side = self.b(x); idle = side.relu(); return (self.a(x), side) if self.training else self.a(x)",
        "side = self.b(x); if self.training:;     self.loss = side.sum(); return self.a(x)",
        "get = lambda: side; side = self.b(x); return self.a(x) + (get() if self.training else 0)",
        "y = 0; for _ in range(2):;     x = x + (y if self.training else 0);     y = self.b(x); return self.a(x)",
        "scores = self.a(x); return scores if self.training else scores.argmax(1)",
        "n = self.b(x); if self.training:;     return self.a(x), n; return self.a(x) * n.ceil()",
    ],
)
def test_what_training_does_another_way_is_no_fault(forward, training, tmp_path):
    assert found_in(forward, tmp_path, training)[0] == []


def test_a_cut_that_training_has_too_is_found_in_eval_mode(tmp_path):
    (found,), _ = found_in("return self.a(F.dropout(x, 0.1, self.training)) * self.b(x).ceil()", tmp_path)
    assert found.code == "no-gradient"


@pytest.mark.parametrize("result", ["self.a(x)", "x.relu()"])
def test_a_callee_may_pass_its_result_on_in_training(result, tmp_path):
    source = source_of("self.a, self.log = nn.Linear(8, 8), []", "self.side(x); return self.a(x)", "x") + (
        f"    def side(self, x):\n        y = {result}\n        if self.training:\n"
        "            self.log.append(y)\n        return y\nNet = Net().eval()\n"
    )
    assert findings(source, {"x": "f32[B, 8]"}, tmp_path / "net.py") == []
