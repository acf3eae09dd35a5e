"""Both ways of a branch on data or on chance are checked, and no made-up value decides anything in silence."""

import json

import pytest

import modelviz as mv
from support import cli, need_module

need_module("torch")

NET = """\
import random, numpy as np, torch
from random import random as draw
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.good, self.other = nn.Linear(8, 2), nn.Linear({width}, 2)

    def forward(self, x):
        {body}
"""
CONDITIONS = """
x.abs().sum() > 0
x.sum().item() > 5
x.argmax().item() == 3
float(x.mean()) > 5
torch.isnan(x).any()
torch.rand(1) < 0.5
torch.rand(1).item() < 0.5
random.random() < 0.1
draw() < 0.1
np.random.rand() > 0.9
np.random.uniform(0, 2) > 1.5
random.randint(0, 2) == 1
random.choice(["a", "b"]) == "b"
""".strip().splitlines()

SOUND = """
if x.sum() > 0:;    y = self.other(x);z = self.good(x);if x.sum() > 0:;    z = z + y;return z
r = random.random();if r < 0.3:;    x = x[:, :4];if r < 0.4 and r < 0.3:;    return x[:, :2];return self.good(x) + self.other(x)
if random.random() < 0:;    x = x[:, :4];return self.good(x) + self.other(x)
if torch.isnan(x).any(): breakpoint();return self.good(x) + self.other(x)
if torch.isnan(x).any():;    print("bad");    raise ValueError;return self.good(x) + self.other(x)
y = torch.zeros(2);if x.is_cuda:;    y = y.cuda();return self.good(x) + self.other(x) + y
assert x.is_cuda == torch.cuda.is_available();return self.good(x) + self.other(x)
""".strip().splitlines()  # noqa: E501


def check(write, body, width=8):
    source = NET.format(width=width, body=body.replace(";", "\n        "))
    return mv.check(write("net.py", source) + ":Net", {"x": "f32[batch, 8]"})


def codes(report):
    return [each.code for each in report.diagnostics]


@pytest.mark.parametrize("ways", [("good", "other"), ("other", "good")])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_fault_is_found_on_either_way(write, condition, ways):
    body = "if {}:;    return self.{}(x);return self.{}(x)".format(condition, *ways)
    assert [(each.code, each.node) for each in check(write, body, 5).diagnostics] == [
        ("size-mismatch", "other")
    ]
    sound = check(write, body)
    assert (codes(sound), sound.unchecked, list(sound.outputs.values())) == ([], [], ["f32[batch, 2]"])


@pytest.mark.parametrize("body", SOUND)
def test_no_way_is_taken_that_no_run_takes(write, body, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    report = check(write, body)
    assert set(codes(report)) <= {"eval-dropout"} and report.unchecked == []  # one skips its layers by chance


def test_the_faults_of_two_ways_are_both_reported(write):
    report = check(write, "if x.sum() > 0:;    return self.other(x);return self.good(x[:, :3])", 5)
    assert sorted((each.code, each.line) for each in report.diagnostics) == [
        ("size-mismatch", 12),
        ("size-mismatch", 13),
    ]


def test_an_output_says_only_what_holds_on_every_way(write):
    report = check(write, "return self.good(x) + self.other(x) if x.sum() > 0 else x")
    assert list(report.outputs.values()) == ["f32[batch, ?]"]


def test_past_the_limit_of_paths_the_rest_is_unchecked(write):
    forks = "".join(f"if x.sum() > {n}:;    x = x + 1;" for n in range(17))
    report = check(write, forks + "return self.good(x) + self.other(x)")
    assert (codes(report), len(report.unchecked)) == (["data-dependent"] * 2, 2)


@pytest.mark.parametrize(
    "classes, count, said",
    [
        ("int(y.max()) + 1", 2000, []),
        ("len(y.unique())", 2000, []),
        ("int(y.max()) + 1", 10**8, ["data-dependent"]),
    ],
)
def test_a_size_from_the_data_is_right_or_is_said_to_be_made_up(write, classes, count, said):
    script = f"""
        import torch
        x, y = torch.randn({count}, 8), torch.randint(10, ({count},))
        assert not torch.isnan(x).any()
        model = torch.nn.Linear(8, {classes})
    """
    report = mv.check(write("net.py", script), {"x": "f32[batch, 8]"})
    assert codes(report) == said
    assert said or report.parameters == 90


@pytest.mark.parametrize(
    "start", ["import os, torch", "torch = __import__('to' + 'rch')", "from package import *"]
)
def test_no_weight_is_allocated_however_torch_is_imported(write, start):
    write("package/__init__.py", "from .inner import torch")
    write("package/inner.py", "import importlib\ntorch = importlib.import_module('torch')")
    write("net.py", f"{start}\nmodel = torch.nn.Linear(8, 9999).cuda()\nassert model.weight.is_meta\n")
    assert cli("check", "net.py", "--input=x=f32[1, 8]").exit_code == 0


@pytest.mark.parametrize(
    "line",
    [
        "torch.onnx.export(model, (x,), 'm.onnx', dynamo=False)",
        "torch.export.save(torch.export.export(model, (x,)), 'm.pt2')",
        "torch.jit.trace(model, x).save('m.pt')",
        "torch.distributed.init_process_group('nccl', rank=0, world_size=4)",
        "import joblib; joblib.Parallel(2)(joblib.delayed(lambda n: n)(n) for n in range(3))",
    ],
)
def test_what_runs_under_python_is_no_fault(write, line):
    if "joblib" in line:
        need_module("joblib")
    write("net.py", f"import torch\nmodel, x = torch.nn.Linear(8, 999), torch.ones(1, 8)\n{line}\n")
    assert cli("check", "net.py", "--input=x=f32[1, 8]").exit_code == 0


def test_a_script_may_check_the_onnx_file_that_it_exports(write):
    need_module("onnx")
    script = """
        import onnx, torch
        torch.onnx.export(torch.nn.Linear(8, 999), (torch.ones(1, 8),), "m.onnx", dynamo=False)
        model = onnx.load("m.onnx")
    """
    assert "gives f32[1, 999]" in cli("check", write("net.py", script)).stdout


def test_a_run_that_sees_no_step_is_no_pass(write):
    result = cli(
        "run", "--format=json", write("a.py", "import torch\ntorch.nn.Linear(8, 2)(torch.ones(1, 8))")
    )
    assert (result.exit_code, [each["target"] for each in json.loads(result.stdout)["failed"]]) == (
        2,
        ["a.py"],
    )
