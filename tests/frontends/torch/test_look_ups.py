"""After a guess at the data, a missing key is an error only if nothing else can fill the container."""

import runpy

import pytest
from training.nets import source_of

import modelviz as mv
from support import need_module

torch = need_module("torch")

FORWARD = "self.a(x); self.note(x); return self.kept[0]"
REST = """
    def note(self, x):
        if 5 < x.abs().sum().item() < 100:
            self.add(x)

def adding_to(items):
    return items.append

def list_of(net):
    items = []
    net.add = items.append
    return items
"""


def codes(constructor, path):
    path.write_text(source_of(f"self.a = nn.Linear(8, 8); {constructor}", FORWARD, "x") + REST)
    report = mv.check(f"{path}:Net", {"x": "f32[4, 8]"}, witness=False)
    return [d.code for d in report.diagnostics if d.severity == "error"]


@pytest.mark.parametrize(
    "constructor",
    [
        "self.kept = []; self.add = self.kept.append",
        "self.kept = []; self.add = adding_to(self.kept)",
        "self.kept = []; self.add = lambda x: self.kept.append(x)",
        "items = []; self.kept = items; self.add = items.append",
        "self.kept = items = []; self.add = items.append",
        "self.kept = list_of(self)",
    ],
)
def test_a_container_with_a_second_name_may_be_filled(constructor, tmp_path):
    assert codes(constructor, tmp_path / "net.py") == []
    assert runpy.run_path(str(tmp_path / "net.py"))["Net"]()(torch.ones(4, 8)).shape == (4, 8)


@pytest.mark.parametrize("fill", ["self.kept[1] = 2", "self.kept.update(a=2)"])
def test_one_that_only_the_constructor_fills_is_an_error(fill, tmp_path):
    assert codes(f"self.kept = {{}}; {fill}; self.add = id", tmp_path / "net.py") == ["trace"]
