"""Files, live modules, named sizes and warnings."""

import json
import random
import sys
import textwrap

import pytest

import modelviz as mv
from support import SAMPLES, cli, need_module, process, report_of

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional


class Net(nn.Module):
    """`function(self, x)` is its forward."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def check(function, template, **layers):
    return mv.check(Net(function, **layers), {"x": template})


def codes(report):
    """Several tests share their layers, and so leave some idle."""
    return [d.code for d in report.diagnostics if (d.severity, d.code) != ("note", "unused")]


def gives(report):
    assert not codes(report), report
    return [str(output) for output in report.outputs.values()]


def write(folder, name, text):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


@pytest.fixture
def net_file(tmp_path):
    write(tmp_path, "parts.py", "from torch import nn\ndef block(n): return nn.Linear(n, n)\n")
    source = """\
        import torch
        from parts import block
        print("loading")
        class Net(torch.nn.Module):
            def __init__(self, width=8):
                super().__init__()
                self.body = block(width).cuda()
            def forward(self, x, scale=None):
                print("running")
                return self.body(x.to("cuda:0")) + torch.zeros(1, device="cuda")
        def make(width=8):
            return Net(width)
        model = Net(1_000_000).to("cuda")
        """
    return write(tmp_path, "net.py", source)


@pytest.mark.parametrize(("target", "width"), [(":Net", 16), (":make", 16), ("", 1_000_000)])
def test_a_class_a_function_or_an_instance_needs_no_gpu_and_no_memory(net_file, target, width):
    settings = ["--set", f"width={width}"] if target else []
    result = process(
        "check", f"{net_file}{target}", "--input", f"x=f32[2, {width}]", *settings, "--format=json"
    )
    (model,) = json.loads(result.stdout)["models"]
    assert (model["diagnostics"], model["parameters"]) == ([], width * width + width)
    assert "running" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--input", "scale=f32[]"], 'takes x and scale; give the dtype and shape of x, as in --input "x='),
        (["--input", "xs=f32[2, 8]"], "has no argument 'xs'; did you mean 'x'?"),
        (["--set", "widht=3"], "has no argument 'widht'; did you mean 'width'?"),
        (["--input", "x=f32[..., 8]"], "a known number of axes"),
        (["--input", "x=f32[4000000000, 4000000000]"], "limit"),
    ],
)
def test_wrong_flags_are_explained(net_file, flags, words):
    result = cli("check", f"{net_file}:Net", *flags)
    assert result.exit_code == 2 and words in " ".join(result.stderr.split())


@pytest.mark.parametrize("is_package", [True, False])
def test_a_file_may_import_from_its_package_and_from_the_working_folder(tmp_path, monkeypatch, is_package):
    (folder := tmp_path / "nets").mkdir()
    write(folder, "__init__.py" if is_package else "other.py", "")
    write(folder, "net.py", "from .parts import block\nfrom settings import WIDTH\nmodel = block(WIDTH)\n")
    write(folder, "parts.py", "from torch import nn\ndef block(n): return nn.Linear(8, n)\n")
    write(tmp_path, "settings.py", "WIDTH = 10**10\n")
    monkeypatch.chdir(tmp_path)
    assert gives(mv.check("nets/net.py", {"x": "f32[2, 8]"}, witness=False)) == [f"f32[2, {10**10}]"]
    assert not {"nets", "nets.parts", "settings"} & set(sys.modules)


def test_a_bare_sequential_is_located_where_its_layers_are_made(tmp_path):
    source = "from torch import nn\nmodel = nn.Sequential(\n  nn.Linear(8, 4),\n  nn.Linear(5, 2),\n)\n"
    (error,) = mv.check(write(tmp_path, "net.py", source), {"x": "f32[2, 8]"}).diagnostics
    assert (error.node, error.origin, error.line, error.help) == ("1", "0", 4, "set in_features=4")


def test_a_live_module_is_left_as_it_was():
    def forward(self, x):
        self.cache = x = self.lazy(self.norm(F.dropout(x, training=self.training))) * random.random()
        self.history.append(x)
        self.steps += 1
        self.norm.weight.data.mul_(2)
        self.norm.eval()
        return x + torch.randn(3, device=x.device)

    module = Net(forward, norm=nn.BatchNorm1d(8), lazy=nn.LazyLinear(3), history=[], steps=torch.zeros(()))
    before = {name: x.clone() for name, x in module.norm.state_dict().items()}
    states, call = (torch.get_rng_state(), random.getstate()), nn.Module.__call__
    assert gives(mv.check(module, {"x": "f32[batch, 8]"})) == ["f32[batch, 3]"]
    assert all(torch.equal(x, before[name]) for name, x in module.norm.state_dict().items())
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]
    assert module.norm.training and not module.history and not module.steps and not hasattr(module, "cache")
    assert module.lazy.has_uninitialized_params() and nn.Module.__call__ is call
    assert module(torch.zeros(2, 8)).shape == (2, 3)


def test_parameters_count_once_and_even_if_never_called():
    table, head = nn.Embedding(10, 4), nn.Linear(4, 10)
    head.weight = table.weight
    layers = {
        "table": table,
        "head": head,
        "spare": nn.Linear(2, 2),
        "frozen": nn.Linear(10, 10).requires_grad_(False),
    }
    report = check(lambda m, x: m.frozen(m.frozen(m.head(m.table(x)))).relu(), "i64[2]", **layers)
    assert report.parameters == 40 + 10 + 6
    assert list(report.graph) == ["x", "table", "head", "frozen", "frozen@2", "relu", "spare"]


def test_dotted_names_fill_a_dict_or_a_tuple():
    module = Net(lambda _, x: {"sum": x["a"] + x["b"]})
    assert mv.check(module, {"x.a": "f32[2, 1]", "x.b": "f32[2, 3]"}).outputs == {"sum": "f32[2, 3]"}
    assert gives(mv.check(Net(lambda _, x: x[1]), {"x.1": "f32[5]", "x.0": "f32[2]"})) == ["f32[5]"]


def steps(_, x):
    return torch.stack([x[:, t] for t in range(x.size(1))], 1)


@pytest.mark.parametrize(
    ("function", "output"),
    [
        (lambda m, x: x.flatten(0, 1), "f32[batch*seq, 8]"),
        (lambda m, x: torch.cat([x, x[:, 1:]], 1), "f32[batch, 2*seq - 1, 8]"),
        (lambda m, x: x @ x.mT, "f32[batch, seq, seq]"),
        (lambda m, x: x[:, ::2], "f32[batch, (seq + 1)//2, 8]"),
        (lambda m, x: F.max_pool1d(x.mT, 3, 2), "f32[batch, 8, (seq + 1)//2 - 1]"),
        (lambda m, x: m.lstm(x)[1][0], "f32[1, batch, 5]"),
        (lambda m, x: x + m.table(torch.arange(x.size(1), device=x.device)), "f32[batch, seq, 8]"),
        (lambda m, x: x[:, : int(x.size(1) ** 0.5)], "f32[batch, ?, 8]"),
        (lambda m, x: x[x[..., 0] > 0], "f32[?, 8]"),
        (lambda m, x: x[:, : int(x.max())], "f32[batch, ?, 8]"),
        (lambda m, x: torch.arange(x.long().max()) < x[:, 0, :1], "bool[batch, ?]"),
        (lambda m, x: x.repeat_interleave(x[0, :, 0].long(), 1), "f32[batch, ?, 8]"),
        (steps, "f32[batch, seq, 8]"),
    ],
)
def test_named_sizes_come_through(function, output):
    layers = {"lstm": nn.LSTM(8, 5, batch_first=True), "table": nn.Embedding(16, 8)}
    assert gives(check(function, "f32[batch, seq, 8]", **layers)) == [output]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: F.avg_pool1d(F.max_pool1d(x, 3, 2, 1, ceil_mode=True), 4),
        lambda m, x: F.interpolate(F.max_pool1d(x, 2), scale_factor=2),
        lambda m, x: F.pad(x, (0, -x.size(2) % 7)),
        lambda m, x: x.unfold(2, 5, 3),
        lambda m, x: x[..., -20:],
        lambda m, x: x[..., : x.size(2) // 40],
        lambda m, x: x.chunk(3, 2)[-1],
        lambda m, x: torch.fft.rfft(x),
    ],
)
def test_a_formula_holds_at_sizes_that_were_not_traced(function):
    (output,) = check(function, "f32[2, 3, n]").outputs.values()
    for n in range(64, 130):
        real = function(None, torch.zeros(2, 3, n)).shape
        assert all(
            size is None or eval(str(size), {"n": n}) == want for size, want in zip(output.shape, real)
        )


def test_a_size_that_works_only_by_chance_is_an_error():
    (error,) = check(
        lambda m, x: m.head(x.flatten(1)), "f32[batch, seq, 8]", head=nn.Linear(512, 2)
    ).diagnostics
    assert "it is 8*seq in f32[batch, 8*seq]" in error.message and "in_features=" not in error.help


def test_an_asserted_bound_hides_no_fault():
    def forward(m, x):
        assert x.size(1) <= 8
        return m.head(x)

    (error,) = check(forward, "f32[batch, seq, 8]", head=nn.Linear(7, 2)).diagnostics
    assert error.node == "head" and "f32[batch, seq, 8]" in error.message


def test_any_size_matches_whatever_it_meets():
    report = check(lambda m, x: m.head(x), "f32[?, ?]", head=nn.Linear(7, 2))
    assert (gives(report), report.unchecked) == (["f32[?, 2]"], ["head"])


def test_a_u_net_gets_a_size_condition():
    report = mv.check(
        f"{SAMPLES}/torch/unet.py:UNet", {"image": "f32[batch, 3, height, width]"}, vars={"width": 2}
    )
    assert [d[:4] for d in report.diagnostics] == [
        ("warning", "size-condition", "height and width must be multiples of 8", "cat")
    ]
    assert list(report.outputs.values()) == ["f32[batch, 2, height, width]"]


def test_a_size_is_reduced_under_its_multiple():
    report = report_of(f"{SAMPLES}/torch/unet.py:UNet", {"image": "f32[b, 3, h, w]"}, {"width": 2})
    assert str(report.nodes["up.0"].result.outputs[0]) == "f32[b, 8, h//4, w//4]"


def test_multiply_adds_follow_the_names():
    report = report_of(nn.Linear(8, 4), {"x": "f32[batch, seq, 8]"})
    assert str(report.nodes["linear"].result.multiply_adds) == "32*batch*seq"


@pytest.mark.parametrize(
    ("function", "template", "expected"),
    [
        (lambda m, x: m.head(x).squeeze(), "f32[1, 8]", ["squeeze-all"]),
        (lambda m, x: m.head(x).squeeze(), "f32[batch, 8]", ["squeeze-all"]),
        (lambda m, x: m.head(x).squeeze(), "f32[4, 8]", []),
        (lambda m, x: m.head(x).sum(0).squeeze(), "f32[batch, 8]", []),
        (lambda m, x: F.mse_loss(m.head(x), x[:, 0]), "f32[4, 8]", ["silent-broadcast"]),
        (lambda m, x: m.head(x) - x[:, 0], "f32[4, 8]", ["silent-broadcast"]),
        (lambda m, x: x[:, 0, None] - x[:, 0], "f32[4, 8]", []),
        (lambda m, x: x.sum(1, keepdim=True) + x.sum(1), "f32[4, 8]", []),
        (lambda m, x: m.head(x).round(), "f32[4, 8]", ["no-gradient"]),
        (lambda m, x: (m.head(x) > 0).float(), "f32[4, 8]", ["no-gradient"]),
        (lambda m, x: m.head(x).detach().round(), "f32[4, 8]", []),
        (lambda m, x: (y := m.head(x)) + (y.round() - y).detach(), "f32[4, 8]", []),
        (lambda m, x: x.mT.view(-1), "f32[4, 8]", ["not-contiguous"]),
        (lambda m, x: x if x.sum() > 0 else -x, "f32[4, 8]", []),
    ],
)
def test_warnings(function, template, expected):
    assert codes(check(function, template, head=nn.Linear(8, 1))) == expected


def test_what_a_fault_hides_is_listed_as_unchecked():
    report = check(lambda m, x: m.head(x.view(3, -1)), "f32[4, 8]", head=nn.Linear(8, 1))
    assert (codes(report), report.unchecked) == (["reshape"], ["head"])


def test_an_endless_forward_is_refused(monkeypatch):
    monkeypatch.setattr("modelviz.graphlib.frontends.torch.trace.recorder.MOST_CALLS", 50)

    def forward(_, x):
        while True:
            x = x + 1

    assert codes(check(forward, "f32[2]")) == ["limit"]


def test_a_run_past_the_limit_at_our_own_sizes_hides_no_fault(monkeypatch):
    monkeypatch.setattr("modelviz.graphlib.frontends.torch.trace.recorder.MOST_CALLS", 200)

    def forward(_, x):
        return [x.softmax(5), *(x[:, step] for step in range(x.shape[1]))]

    assert codes(check(forward, "f32[batch, seq]")) == ["axis"]
