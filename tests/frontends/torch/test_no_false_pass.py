"""What wasn't checked never passes, and what can't run is an error at any size."""
# ruff: noqa: E501

import json
import runpy
import subprocess
import sys

import pytest

import modelviz as mv
from modelviz.graphlib.base import limits
from support import cli, need_module

NET = """\
import torch
import torch.nn.functional as F
HAS_GPU = torch.cuda.is_available()
def on_gpu(t):
    return t.device.type == "cuda"
class Net(torch.nn.Module):
    width = 8
    def __init__(self):
        super().__init__()
        self.cell, self.norm, self.acts = torch.nn.Linear(8, 8), None, torch.nn.ModuleDict({{"relu": torch.nn.ReLU()}})
    def forward(self, {names}):
        {body}
        return x
"""


def check(write, body, **inputs):
    need_module("torch")
    inputs = inputs or {"x": "f32[2, 4]"}
    write("net.py", NET.format(names=", ".join(inputs), body=body.replace(";", "\n        ")))
    return mv.check("net.py:Net", inputs)


RAISES = """
if x.shape[1] != 8:;    raise ValueError("meta features must have 8 columns")
if x.shape[1] != 8:;    raise RuntimeError(f"too narrow for the GPU kernel, on {x.device}; see CUDA")
raise NotImplementedError("no CPU process group, INTERNAL ASSERT")
assert x.dim() == 3, "is_cuda"
{"data": x}["meta"]
x = x.to("cuda" if HAS_GPU else "cpu");assert x.shape[1] == 8
if HAS_GPU:;    x = x.half();if x.size(1) != 8:;    raise ValueError
print(x.mean().item());b, n = x.shape;if n != self.width:;    raise ValueError
x.sum().backward();assert len(x.shape) == 3
x = self(x)
""".strip().splitlines()

OUR_DOING = """
assert x.is_cuda
assert HAS_GPU and x.dim() == 2
if not on_gpu(x):;    raise ValueError("no")
if x.device.type == "cpu":;    raise ValueError("no")
fast = x.is_cuda;if fast:;    x = x + 1;else:;    raise ValueError("no")
if x.is_cuda:;    return x;raise ValueError("no")
torch.cuda.Stream()
n = int(x.sum());if n < 5:;    raise ValueError("too few")
if x[:int(x.sum())].shape[0] < 5:;    raise ValueError("too few")
""".strip().splitlines()


@pytest.mark.parametrize("body", RAISES)
def test_an_exception_of_the_users_is_an_error_whatever_its_words(write, body):
    report = check(write, body.replace("; see", ", see"))
    assert {each.code for each in report.diagnostics} == {"trace"}


@pytest.mark.parametrize("body", OUR_DOING)
def test_an_exception_that_our_device_or_values_caused_is_unchecked(write, body):
    report = check(write, body)
    assert report.unchecked and not report.diagnostics
    assert not check(write, f"x = self.cell(x);{body}", x="f32[2, 8]").ok


AFTER_A_GUESS = "x = self.cell(x);n = int(x.argmax().item());"

SLIPS = """
x = x[:n];x = undefined
x = x[:n];x = x.rehsape(-1)
x = self.cel(x)
for _ in range(self.width):;    x = self.cell(x);x = x.rehsape(-1)
for _ in range(n):;    x = x.rehsape(-1)
x = F.rleu(x)
x = torch.rleu(x)
rows = [];rows.apend(x)
x = x.shape(0)
x = x.size[0]
x = self.width(x)
x = self.cell(x, x)
x = on_gpu()
x = F.relu(x, inplce=True)
a, b, c = x.shape
a, b, c = x.size()
x = x * x.shape[2]
x = self.acts["rleu"](x)
parts = {"left": x, "right": x * n};x = parts["rihgt"]
parts = [x, x * n];x = parts[2]
parts = [];for i in range(3):;    parts.append(x * n);x = parts[i + 1]
parts = [x * i for i in range(3)];x = parts[3]
x = self.norm(x)
x = x * self.norm.weight
h = None;x = h.relu()
h = None;x = x + h
h = None;x = h[0]
""".strip().splitlines()

# Each runs when n is 5.
HANG_ON_THE_DATA = """
for _ in range(3, n):;    h = x;x = h
for _ in range(3, n):;    self.h = x;x = self.h
h = None;for _ in range(3, n):;    h = x;x = h.relu()
h = 0;for _ in range(3, n):;    h = h + x;x = h.mean()
h = [x for _ in range(3, n)];h = torch.cat(h) if h else h;x = h.expand(4, 8)
h = None;for _ in range(3, n):;    h = self.cell;x = h(x)
for _ in range(3, n):;    x.extra = x;x = x.extra
on_gpu(*[x for _ in range(4, n)])
on_gpu(**{"t": x for _ in range(4, n)})
a, b = [x for _ in range(3, n)]
a, b = x.repeat(3, 1)[:n].squeeze().shape
x = {5: x}[n]
parts = {5: x};x = parts[n]
parts = {n: x};x = parts[5]
parts = {};parts[n] = x;x = parts[5]
parts = {};parts.update({n: x});x = parts[5]
parts = {};same = parts;same[n] = x;x = parts[5]
parts = [x] * n;x = parts[4]
parts = [x for _ in range(n)];x = parts[4]
parts = [];for _ in range(n):;    parts.append(x);x = parts[4]
parts = [x];parts += [x] * n;x = parts[4]
parts = [x];parts.extend([x] * n);x = parts[4]
parts = [x];n > 4 and parts.append(x);x = parts[1]
parts = [*[x] * n];x = parts[4]
parts = list(x[0, :n]);x = parts[4]
parts = {"5": x};key = str(n);x = parts[key]
parts = {"a": {}};parts["a"][n] = x;x = parts["a"][5]
x = self.acts[{5: "relu"}.get(n, "none")](x)
pick = lambda key: self.acts[key];x = pick({5: "relu"}.get(n, "none"))(x)
self.acts[f"a{n}"] = torch.nn.ReLU();x = self.acts["a5"](x)
x = x.view([1] * n + [16]);x = x * x.shape[4]
h = {5: x}.get(n);x = h.relu()
h = {5: x}.get(n);x = x + h
self.norm = {5: self.cell}.get(n);x = self.norm(x)
setattr(self, "norm", {5: self.cell}.get(n));x = self.norm(x)
if n < 5:;    x = self.norm(x)
if n > 4:;    return x;x = self.norm(x)
for _ in range(n, 5):;    x = self.norm(x)
apply = lambda: self.norm(x);x = apply() if n < 5 else x
h = None;try:;    h = {5: x}[n];except KeyError:;    pass;x = h.relu()
for _ in range(4, n):;    x = {"x": x};x = sum(each for _, each in x.items())
for _ in range(4, n):;    x = x[None];a, b, c = x.shape
f = 1;if 2 * n > 8:;    f = self.cell;x = f(x)
""".strip().splitlines()


def run_for_real(peak):
    torch = need_module("torch")
    x = torch.zeros(2, 8)
    x[0, peak] = 1
    net = runpy.run_path("net.py")["Net"]()
    net.cell.load_state_dict({"weight": torch.eye(8), "bias": torch.zeros(8)})
    return net(x)


@pytest.mark.parametrize("body", SLIPS)
def test_a_slip_after_a_guess_at_the_data_is_an_error(write, body):
    (found,) = check(write, AFTER_A_GUESS + body, x="f32[2, 8]").diagnostics
    assert (found.severity, found.line) == ("error", 14 + body.count(";"))
    with pytest.raises(Exception) as raised:
        run_for_real(5)
    assert raised.type.__name__ in found.message


@pytest.mark.parametrize("body", HANG_ON_THE_DATA)
def test_what_other_data_would_not_raise_is_no_error(write, body):
    report = check(write, AFTER_A_GUESS + body, x="f32[2, 8]")
    assert report.unchecked and not report.diagnostics
    run_for_real(5)


STOPS = NET.format(names="x", body="x = self.cell(x)\n        assert x.is_cuda")
STOPS += "inside = torch.nn.Sequential(Net(), torch.nn.Linear(8, 2))\nsound = torch.nn.Linear(8, 2)\n"


@pytest.mark.parametrize(("name", "input"), [("Net", "x"), ("inside", "input")])
def test_a_run_that_stops_early_is_no_pass_and_no_error(write, name, input):
    need_module("torch")
    target, given = f"{write('net.py', STOPS)}:{name}", f"--input={input}=f32[2, 8]"
    result = cli("check", target, given)
    assert result.exit_code == 2 and f"{target}: not checked, " in result.stdout
    report = json.loads(cli("check", target, given, "--format=json").stdout)
    assert report["models"][0]["diagnostics"] == []
    assert "Net stopped on line 13 of net.py" in report["failed"][0]["reason"]
    both = cli("check", target, "net.py:sound", "--input=input=f32[2, 8]", given)
    assert both.exit_code == 2 and "2 models: no errors, 1 model not checked, " in both.stdout
    assert cli("summary", target, given).exit_code == 0


def test_the_guess_that_got_furthest_says_why_it_stopped(write):
    need_module("torch")
    assert "it can't run without a GPU" in cli("check", f"{write('net.py', STOPS)}:Net").stderr


@pytest.mark.parametrize("found", ["ids.nonzero()[:, 0]", "torch.where(ids)[0]", "ids.argwhere()[:, 0]"])
def test_a_loop_over_what_nonzero_finds_has_a_turn(write, found):
    report = check(write, f"x = torch.stack([x[at] for at in {found}])", x="f32[6, 4]", ids="i64[6]")
    assert report.ok and not report.unchecked


@pytest.mark.parametrize("test", ["x.sum() > 0", "not x.sum() > 0", "torch.rand(()) < 0.1"])
def test_a_way_that_wants_a_gpu_is_unchecked_and_not_ruled_out(write, test):
    report = check(write, f"x = self.cell(x);if {test}:;    assert x.is_cuda", x="f32[2, 8]")
    assert report.unchecked == ["branch@1"]
    assert any("because it can't run without a GPU" in each.message for each in report.diagnostics)


@pytest.mark.parametrize("stop", ["assert x.is_cuda", "torch.cuda.Stream()", "[x][int(x.sum())]"])
@pytest.mark.parametrize(
    "test", ["x.size(1) > 4", "x.size(1) < 4", "x.size(1) > 1000", "x.size(1) % 2 == 0", "len(x) == 1"]
)
def test_a_way_that_stops_at_some_sizes_is_unchecked(write, test, stop):
    report = check(write, f"x = self.cell(x);if {test}:;    {stop}", x="f32[batch, n, 8]")
    assert report.unchecked
    assert not report.ok or [(each.code, each.line) for each in report.diagnostics] == [
        ("data-dependent", 14)
    ]


@pytest.mark.parametrize(
    "bound", ["assert x.size(1) < 99", "if x.size(1) * int(x.sum()) > 99:;    raise ValueError"]
)
def test_a_bound_on_a_size_leaves_nothing_unchecked(write, bound):
    report = check(write, f"x = self.cell(x);x.sum().item();{bound}", x="f32[batch, n, 8]")
    assert (report.ok, report.unchecked) == (True, [])


@pytest.mark.parametrize(
    ("joined", "output"),
    [
        ("torch.stack([x[ids == c].mean(0) for c in ids.unique()])", "f32[?, 4]"),
        ("torch.stack([x[ids == c].mean(0) for c in ids.unique().tolist()], dim=-1)", "f32[4, ?]"),
        ("torch.cat([x[at] for at in ids.nonzero()])", "f32[?, 4]"),
        ("torch.stack([x[at] for at in range(len(ids.unique()))])", "f32[?, 4]"),
        ("torch.stack([x[at] * len(ids.unique()) for at in range(3)])", "f32[3, 4]"),
    ],
)
def test_the_turns_of_a_loop_over_the_data_are_no_size(write, joined, output):
    report = check(write, f"x = {joined}", x="f32[6, 4]", ids="i64[6]")
    assert report.ok and list(report.outputs.values()) == [output]


NAMELESS = """
import torch
def forward(self, x):
    Note()
    return self.cell(x)[: min(len(x), 2048)]
Note = eval("type('Note', (), {})", {})
Net = eval("type('Net', (base,), own)", {"base": torch.nn.Module, "own": {"forward": forward}})
net = Net()
net.cell = torch.nn.Linear(8, 2)
inside = torch.nn.Sequential(net)
"""


@pytest.mark.parametrize("name", ["net", "inside"])
def test_a_class_may_have_no_module(write, name):
    need_module("torch")
    report = mv.check(f"{write('net.py', NAMELESS)}:{name}", {"x": "f32[batch, 8]"})
    assert (report.diagnostics, *report.outputs.values()) == ([], "f32[min(batch, 2048), 2]")


# x is [a, b, c], and y, i and m have b + 1 in place of b. v is [c + 1].
AT_ANY_SIZE = """
x[m, :]
x[m] = 0
x[i[:, 0], i[0]] = 1.0
x.index_put_((m,), torch.ones(()))
x.masked_select(m[..., None])
x.gather(2, i[..., None])
x.scatter_add(2, i[..., None], y)
x.index_add(1, i[0, :2], y)
F.linear(x, torch.ones(4, x.shape[2]), v)
F.conv1d(x, torch.ones(4, x.shape[1], 1), v)
F.nll_loss(x.flatten(0, 1), i[:, 1:].flatten(), weight=v)
F.binary_cross_entropy(x.sigmoid(), x.sigmoid(), weight=v)
F.scaled_dot_product_attention(x, x, y)
F.interpolate(x.long(), scale_factor=2, mode="linear")
F.interpolate(x, scale_factor=2, mode="bilinear")
F.adaptive_avg_pool1d(x.long(), 2)
torch.searchsorted(x, y)
""".strip().splitlines()


@pytest.mark.parametrize(("a", "b", "c"), [(4, 6, 10), (64, 511, 768)])
@pytest.mark.parametrize("body", AT_ANY_SIZE)
def test_a_fault_is_found_at_any_size(write, body, a, b, c):
    longer = f"{a}, {b + 1}"
    inputs = {"x": f"f32[{a}, {b}, {c}]", "y": f"f32[{longer}, {c}]", "i": f"i64[{longer}]"}
    report = check(write, body, **inputs, m=f"bool[{longer}]", v=f"f32[{c + 1}]")
    assert [each.severity for each in report.diagnostics] == ["error"]


def test_a_mask_of_another_length_is_an_error_under_named_sizes(write):
    report = check(write, "x = x[ids.eq(2), :]", ids="i64[batch, seq]", x="f32[batch, target, 1024]")
    (found,) = report.diagnostics
    message = "the mask must be [batch, target] (the axes that it picks from), got [batch, seq]"
    assert (found.severity, found.message) == ("error", message)


@pytest.mark.parametrize("where", ["trace.provenance._links_of", "loading.assemble"])
def test_a_bug_of_ours_in_the_tracer_is_the_internal_note(write, monkeypatch, where):
    need_module("torch")
    monkeypatch.setattr(f"modelviz.graphlib.frontends.torch.{where}", None)
    report = check(write, "x = x + 1")
    assert (report.diagnostics[0].code, bool(report.unchecked)) == ("internal", True)


def test_a_file_that_is_listed_in_a_folder_and_with_vars_is_checked_both_ways(write):
    write(
        "models/gpt.yaml",
        "vars: {heads: 7}\ninputs: {x: 'f32[b, n, 512]'}\nlayers: [{op: attention, heads: heads}]",
    )
    listed = '{ path = "models/gpt.yaml", vars = { heads = 8 } }'
    write("pyproject.toml", f'[tool.modelviz]\nmodels = ["models", {listed}]')
    result = cli("check")
    assert result.exit_code == 1
    assert "checked models/gpt.yaml with its own inputs and vars: 1 error\n" in result.stdout
    assert "checked models/gpt.yaml with heads=8: no errors\n" in result.stdout
    write("pyproject.toml", f"[tool.modelviz]\nmodels = [{listed}]")
    (model,) = json.loads(cli("check", "--format=json").stdout)["models"]
    assert (model["name"], model["checked_with"], model["diagnostics"]) == ("gpt", "heads=8", [])


@pytest.mark.parametrize("loop", ["while True", "for _ in range(10**12)"])
def test_an_endless_loop_is_refused(write, loop):
    report = check(write, f"{loop}:;    x = self.cell(x).view(x.shape).tanh_()", x="f32[b, 8]")
    assert [(each.code, each.line) for each in report.diagnostics] == [("limit", 13)]


def test_a_long_loop_that_ends_is_checked_in_full(write):
    body = "steps = iter(range(5500));try:;    while True:;        x = (x + next(steps)).tanh();except StopIteration:;    pass"
    assert len(check(write, body).to_dict()["nodes"]) == 1 + 11_000 + 1


def test_an_endless_chain_of_layers_is_refused(write, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 1000)
    path = write("net.py", "import modelviz as mv\nx = mv.Input('x', 'f32[2]')\nwhile True:\n    x = -x")
    assert [(each.code, each.line) for each in mv.check(path).diagnostics] == [("limit", 4)]


@pytest.mark.parametrize(
    ("name", "start", "layer", "end"),
    [
        ("m.yaml", "layers:\n", "- relu\n", ""),
        ("m.yaml", "layers:\r\n", "  - op: relu\r\n", "name: long"),
        ("m.yaml", "layers: [", "relu, ", "]"),
        ("m.json", '{"layers": [', '{"op": "relu"}, ', '"relu"]}'),
    ],
)
def test_too_many_layers_are_refused_without_being_read(write, monkeypatch, name, start, layer, end):
    monkeypatch.delattr("modelviz.graphlib.frontends.native.file.yaml_tree.Tree")
    (found,) = mv.check(write(name, start + layer * (limits.NODES + 1) + end)).diagnostics
    assert found.message == "the file has 1,000,001 layers; the limit is 1,000,000"


def test_one_fault_in_a_long_loop_is_one_error_in_little_more_memory(write):
    need_module("torch")
    body = "steps = [];for _ in range(6000):;    x = self.cell(x).tanh();    steps.append(x);x = torch.stack(steps, 1)"
    program = """
import modelviz, resource
print(len(modelviz.check("net.py:Net", {"x": "f32[2, 8]"}).diagnostics), resource.getrusage(0).ru_maxrss)
"""
    results = []
    for width in 8, 9:
        source = NET.replace("Linear(8", f"Linear({width}")
        write("net.py", source.format(names="x", body=body.replace(";", "\n        ")))
        run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
        results.append([int(word) for word in run.stdout.split()])
    (none, sound), (one, faulty) = results
    assert (none, one) == (0, 1)
    assert faulty <= 1.5 * sound


@pytest.mark.parametrize(
    "made",
    [
        "torch.FloatTensor(x)",
        "torch.Tensor(x)",
        "x + torch.LongTensor(x.long())",
        "x + torch.cuda.FloatTensor(x.shape).normal_()",
        "x.long().type(torch.cuda.FloatTensor) + x",
        "x * isinstance(x, (torch.cuda.FloatTensor, torch.FloatTensor))",
        "x if isinstance(x, torch.FloatTensor) and not isinstance(x, torch.LongTensor) else None",
        "x if isinstance(x, torch.LongTensor | torch.FloatTensor | None) else None",
    ],
)
def test_a_typed_constructor_is_traced(write, made):
    report = check(write, f"x = self.cell(x);x = {made}", x="f32[batch, 8]")
    assert (report.diagnostics, report.unchecked, *report.outputs.values()) == ([], [], "f32[batch, 8]")


def test_a_demand_for_a_type_of_the_gpu_is_no_error(write):
    report = check(write, "x = self.cell(x);assert isinstance(x, torch.cuda.FloatTensor)", x="f32[2, 8]")
    assert (report.ok, report.diagnostics) == (False, [])


def test_a_typed_constructor_refuses_another_dtype(write):
    (found,) = check(write, "x = torch.LongTensor(x)").diagnostics
    assert (found.severity, found.line) == ("error", 12) and "meta" not in found.message


def test_a_typed_constructor_under_another_name_is_no_error(write):
    need_module("torch")
    write("net.py", NET.format(names="x", body="x = Floats(self.cell(x))") + "Floats = torch.FloatTensor")
    report = mv.check("net.py:Net", {"x": "f32[2, 8]"})
    assert (report.ok, report.diagnostics) == (False, [])


@pytest.mark.parametrize(
    ("body", "quote", "notes"),
    [
        ("F.adaptive_max_pool2d(x, 1)", "but got: f32[batch, 8]", 0),
        ("x.expand(8)", "expand(f32[batch, 8], size=[8])", 0),
        ("F.pixel_shuffle(x, 2)", "shape for pixel_shuffle: f32[batch, 8]", 0),
        ("x.expand(x.size(0))", "expand(f32[batch, 8], size=[", 1),
        ("x[:, 0, 0]", "too many indices for tensor of dimension 2", 0),
    ],
)
def test_a_trial_size_in_pytorchs_words_is_named_or_explained(write, body, quote, notes):
    (found,) = check(write, f"x = {body};x = self.cell(x)", x="f32[batch, 8]").diagnostics
    assert quote in found.message
    assert ["from a run with batch=" in note for note in found.notes] == [True] * notes
