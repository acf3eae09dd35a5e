"""An export computes what its source computes, or is refused with the name of the layer."""

import random
from pathlib import Path

import pytest

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.export.exporting import as_code
from modelviz.graphlib.export.model_file.writing import as_model_file
from support import need_module, report_of_text

torch = need_module("torch")
same_values = need_module("export.same_values")
nn, F = torch.nn, torch.nn.functional
report_to_export = same_values.report_to_export

torch.manual_seed(0)
X, Y = torch.randn(2, 5, 8), torch.randn(2, 5, 8)
PADDING = torch.tensor([[False] * 5, [False, False, False, True, True]])
FUTURE = torch.ones(5, 5, dtype=torch.bool).triu(1)


class Net(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x, y):
        return self.function(*[self.layer] * (self.layer is not None), x, y)


def sum_in_place(identity, x, y):
    total = identity(x * 2)
    for _ in range(3):
        total += y
    return total


def attention(**options):
    return nn.MultiheadAttention(8, 2, batch_first=True, **options)


def written_into(x, y):
    buffer = torch.zeros(2, 5, 8)
    buffer[:, 1:-1, ::1] = x[:, :3]
    buffer[0, -1] = y[1, 0]
    buffer[buffer > 1] = 7
    return buffer


@pytest.mark.parametrize(
    ("function", "layer", "y"),
    [
        (lambda m, x, y: m(x, x, x, key_padding_mask=y)[0], attention(), PADDING),
        (lambda m, x, y: m(x, x, x, key_padding_mask=y, attn_mask=FUTURE)[0], attention(), PADDING),
        (lambda m, x, y: m(x, x, x, attn_mask=y)[0], attention(dropout=0.3), torch.randn(4, 5, 5)),
        (lambda m, x, y: m(x + y, x + y, x)[0], attention(bias=False), Y),
        (lambda m, x, y: m(x, y[..., :3], y[..., :6])[0], attention(kdim=3, vdim=6), Y),
        (lambda m, x, y: m(x[0], y[0], y[0], key_padding_mask=PADDING[1])[0], attention(), Y),
        (lambda m, x, y: m(x)[0], nn.RNN(8, 3, 2, "relu", bidirectional=True), Y),
        (lambda m, x, y: m(x[0])[1], nn.GRU(8, 3), Y),
        (lambda m, x, y: m(x), nn.BatchNorm1d(5, track_running_stats=False), Y),
        (lambda x, y: F.scaled_dot_product_attention(x, x, y, FUTURE.T | FUTURE, scale=1.0), None, Y),
        (lambda x, y: F.smooth_l1_loss(x, y, beta=0.3) + x.std(1, correction=0).sum(), None, Y),
        (lambda x, y: x[torch.arange(2), y], None, torch.tensor([-1, 3])),
        (lambda x, y: x * torch.tensor([1.5, 2, 3, 4, 5])[:, None] / x.shape[0], None, Y),
        (lambda m, x, y: m(x + y) * y, nn.ReLU(inplace=True), Y),
        (written_into, None, Y),
        (sum_in_place, nn.Identity(), Y),
        (lambda x, y: x[..., :5].baddbmm(batch1=x, batch2=y.mT, beta=0.5), None, Y),
    ],
)
def test_a_module_is_exported_with_its_values(function, layer, y):
    net = Net(function, layer).eval()
    for weight in net.parameters():
        nn.init.normal_(weight, std=0.4)
    exported = same_values.exported_module(report_to_export(net, {"x": X, "y": y}))
    same_values.copy_weights(net, exported, [X, y])
    assert same_values.difference(exported(X, y), [net(X, y)]) is None


def test_a_size_that_is_used_as_a_number_follows_the_input():
    net = Net(lambda x, y: x / x.shape[1] + torch.arange(x.shape[1], 2 * x.shape[1])[:, None])
    exported = same_values.exported_module(report_to_export(net, {"x": "f32[batch, seq, 8]", "y": "f32[1]"}))
    assert same_values.difference(exported(X, Y), [net(X, Y)]) is None


def stale_row(x, y):
    x = x + y
    row = x[0]
    x.mul_(2)
    return row + 1


@pytest.mark.parametrize(
    ("function", "layer", "words"),
    [
        (lambda x, y: F.max_pool1d(x, 2, return_indices=True)[1], None, "max_pool1d"),
        (lambda x, y: F.interpolate(x, size=3, mode="nearest-exact"), None, "interpolate"),
        (lambda x, y: F.conv1d(x, y), None, "conv1d"),
        (lambda x, y: x.round(decimals=1), None, "round"),
        (lambda x, y: x + torch.hann_window(8), None, "hann_window"),
        (lambda x, y: x * x.shape[0] ** -0.5, None, "mul"),
        (lambda x, y: x * y.max().item(), None, "max .*item"),
        (lambda x, y: x if y.sum() > 0 else -x, None, "depends on the data"),
        (lambda x, y: x * torch.autograd.Variable(torch.FloatTensor(1).fill_(2)), None, "fill .*in place"),
        (lambda x, y: x + 1 if random.random() < 0.5 else -x, None, "chance"),
        (lambda m, x, y: m(z := x + y) * z, nn.ReLU(inplace=True), "layer .ReLU.*in place"),
        (lambda m, x, y: (m.bias.data.copy_(y[0, 0]), m(x))[1], nn.Linear(8, 8), "copy .*in place"),
        (stale_row, None, "mul .*in place"),
        (lambda x, y: (torch.add(x, 1, out=(z := torch.zeros_like(x))), z)[1], None, "add .*in place"),
        (lambda x, y: x + torch.vmap(torch.sin)(x), None, r"\(add\).*vmap"),
        (lambda m, x, y: m(x, x, x)[1], attention(), "layer .MultiheadAttention"),
        (lambda m, x, y: m(x, x, x)[0], attention(add_zero_attn=True), "layer .MultiheadAttention"),
        (lambda m, x, y: m(x), nn.InstanceNorm1d(5, track_running_stats=True), "layer .InstanceNorm1d"),
    ],
)
def test_another_function_is_refused_by_name(function, layer, words):
    report = report_to_export(Net(function, layer).eval(), {"x": "f32[batch, 5, 8]", "y": "f32[1, 5, 8]"})
    with pytest.raises(ModelvizError, match=f"can't export .*{words}"):
        as_code(report, "net")
    assert as_model_file(report, "net")[1], "the model file must say that it falls short"


def test_a_write_in_place_is_found_in_an_installed_package_too():
    source = "class Block(nn.Module):\n def forward(self, x, y): return F.relu(z := x + y, inplace=True) * z"
    names = {"nn": nn, "F": F}
    exec(compile(source, str(Path(torch.__file__).parents[1] / "blocks.py"), "exec"), names)
    with pytest.raises(ModelvizError, match="Block.*in place"):
        as_code(report_to_export(names["Block"](), {"x": X, "y": Y}), "net")


def test_a_forward_may_import_the_file_beside_it(tmp_path):
    (tmp_path / "doubling.py").write_text("def double(x): return 2 * x")
    source = "import torch\nclass Net(torch.nn.Module):\n def forward(self, x):\n  import doubling\n"
    (tmp_path / "net.py").write_text(source + "  return doubling.double(x)")
    report = report_to_export(f"{tmp_path / 'net.py'}:Net", {"x": "f32[batch, 5, 8]"})
    assert torch.equal(same_values.exported_module(report)(X), 2 * X)


def test_a_branch_on_the_line_of_the_inputs_is_refused():
    class OneLine(nn.Module):
        def forward(self, x): return x if x.sum() > 0 else -x  # fmt: skip

    with pytest.raises(ModelvizError, match="depends on the data"):
        as_code(report_to_export(OneLine(), {"x": "f32[2, 4]"}), "net")


@pytest.mark.parametrize(
    ("function", "is_refused"),
    [
        (lambda m, x, y: x + torch.randn_like(x) if m.training else x + y, True),
        (lambda m, x, y: x * (1.0 if m.training else 0.5), True),
        (lambda m, x, y: F.dropout(x), True),
        (lambda m, x, y: F.dropout(m(x), training=m.training), False),
        (lambda m, x, y: F.scaled_dot_product_attention(x, y, y, dropout_p=0.1 * m.training), False),
    ],
)
def test_a_module_in_training_mode_is_exported_only_if_eval_mode_will_agree(function, is_refused):
    net = Net(function, nn.Dropout())
    exported = same_values.exported_module(report_to_export(net, {"x": X, "y": Y}))
    assert net.training and (exported is None) == is_refused
    assert is_refused or same_values.difference(exported(X, Y), [net.eval()(X, Y)]) is None


def recurrence(x, y):
    state = torch.zeros_like(x[:, 0])
    for at in range(x.size(1)):
        state = torch.tanh(state + x[:, at])
    return state


@pytest.mark.parametrize(
    "function",
    [
        recurrence,
        lambda x, y: sum(x.unbind(1)),
        lambda x, y: x * 2 if x.size(1) > 900 else -x,
        lambda x, y: (x, y)[x.size(1) % 2].relu(),
        lambda x, y: (-x, y)[x.size(1) > 9],
        lambda x, y: x * torch.FloatTensor([x.size(1)]),
    ],
)
def test_a_path_that_depends_on_a_named_size_is_exported_only_for_numbers(function):
    net = Net(function)
    named = report_to_export(net, dict.fromkeys("xy", "f32[2, seq, 8]"))
    with pytest.raises(ModelvizError, match="with seq=.* give those sizes numbers"):
        as_code(named, "net")
    exported = same_values.exported_module(report_to_export(net, {"x": X, "y": Y}))
    assert same_values.difference(exported(X, Y), [net(X, Y)]) is None


@pytest.mark.parametrize(
    ("function", "is_refused"),
    [
        (lambda x, y: -x if x.size(1) == 1 else x + y, True),
        (lambda x, y: -x if len(x) == 1 and x.size(1) == 1 else x + y, True),
        (lambda x, y: x / max(x.size(1) - 1, 1), True),
        (lambda x, y: -x if torch.arange(x.size(1)).max() == 511 else x + y, True),
        (lambda x, y: -x if torch.ones(x.size(1)).all() else x + y, False),
        (lambda x, y: x[:, 1:] / max(x.size(1), 1), False),
    ],
)
def test_a_special_case_for_some_size_is_refused(function, is_refused):
    report = report_to_export(net := Net(function), dict.fromkeys("xy", "f32[batch, seq, 8]"))
    if is_refused:
        with pytest.raises(ModelvizError, match=r"can't export (add|div).* give those sizes numbers"):
            as_code(report, "net")
    else:
        exported = same_values.exported_module(report)
        for x in X, X[:1, :1]:
            torch.testing.assert_close(exported(x, x), net(x, x))


def last_input(m, x, y):
    m.last = x + getattr(m, "last", 0)
    return m.last


def counter(m, x, y):
    m.count = getattr(m, "count", 0) + 1
    return x * m.count


def running_total(m, x, y):
    return x * m.total.add_(1)


def cached_table(m, x, y):
    if not hasattr(m, "table"):
        m.table = torch.arange(x.size(-1)).cos()
    m.kept_for_a_plot = x * m.table
    return m.kept_for_a_plot


@pytest.mark.parametrize(
    ("function", "is_refused"),
    [
        (last_input, True),
        (running_total, True),
        (counter, True),
        (lambda m, x, y: x * random.random(), True),
        (cached_table, False),
    ],
)
def test_a_module_is_exported_only_if_a_second_call_will_agree(function, is_refused):
    net = Net(function, nn.Identity()).eval()
    net.layer.total = torch.zeros(8)
    exported = same_values.exported_module(report_to_export(net, {"x": X, "y": Y}))
    assert (exported is None) == is_refused
    assert is_refused or same_values.difference(exported(X, Y), [net(X, Y)]) is None


@pytest.mark.parametrize(
    ("table", "is_known"),
    [
        (torch.arange(400).view(20, 20), True),
        (torch.full((20, 20), 0.5), True),
        (torch.ones(20, 20).tril(), True),
        (torch.ones(20, 20, dtype=torch.bool).triu(1), True),
        (torch.full((1, 20, 20), -torch.inf).triu(1), True),
        (torch.ones(20, 20).tril().triu(-5), False),  # its corner is that of a triangle
        (torch.arange(400).view(20, 20).T, False),
    ],
)
def test_a_large_buffer_that_follows_a_rule_keeps_its_values(table, is_known):
    net = Net(lambda m, x, y: x + m.table[..., -5:, -8:] + m.table[..., :5, :8], nn.Identity())
    net.layer.register_buffer("table", table)
    exported = same_values.exported_module(report_to_export(net, {"x": X, "y": Y}))
    assert (exported is not None) == is_known
    assert not is_known or same_values.difference(exported(X, Y), [net(X, Y)]) is None


def test_a_large_buffer_is_named_in_a_note():
    table = torch.randn(5, 8).repeat(8, 1, 1)
    _, notes = as_code(report_to_export(Net(lambda x, y: x[:1] + table), {"x": X, "y": Y}), "net")
    assert notes == ("1 constant kept a shape but no values, for you to fill in: add",)


def test_a_large_buffer_keeps_its_name_for_the_user_to_fill_it():
    net = Net(lambda m, x, y: x + m.positions[:5], nn.Identity())
    net.layer.register_buffer("positions", torch.randn(50, 8))
    code, notes = as_code(report_to_export(net, {"x": X, "y": Y}), "net")
    assert notes == ("1 constant kept a shape but no values, for you to fill in: positions",)
    exported = same_values.model_class(code)()
    exported.load_state_dict(net.layer.state_dict())
    assert same_values.difference(exported(X, Y), [net(X, Y)]) is None


def test_a_layer_that_is_never_called_is_left_out_with_a_note():
    _, notes = as_code(report_to_export(Net(lambda m, x, y: x + y, nn.Linear(3, 2)), {"x": X, "y": Y}), "net")
    assert notes == ("the file counts 0 parameters, where the model has 8",)


def test_a_model_that_returns_nothing_is_refused():
    with pytest.raises(ModelvizError, match="returns no tensor"):
        as_code(report_to_export(Net(lambda x, y: None), {"x": X, "y": Y}), "net")


FLOATS, WHOLE = torch.tensor([1.0, 2.5, 3.0, 4.5]), torch.tensor([-7, 7], dtype=torch.int32)


@pytest.mark.parametrize(
    ("framework", "layer", "x", "expected"),
    [
        ("nx", "{op: activation, activation: hard_sigmoid}", FLOATS, [0.4, 0.7, 0.8, 1]),
        ("torch", "{op: hard_sigmoid, alpha: 0.2, beta: 0.2}", FLOATS, [0.4, 0.7, 0.8, 1]),
        ("torch", "hard_sigmoid", FLOATS, [4 / 6, 5.5 / 6, 1, 1]),
        ("nx", "{op: quotient, inputs: [x, 2]}", WHOLE, [-3, 3]),
        ("torch", "{op: quotient, inputs: [x, 2]}", WHOLE, [-4, 3]),
        ("nx", "{op: remainder, inputs: [x, 3]}", WHOLE, [-1, 1]),
        ("keras", "{op: remainder, inputs: [x, 3]}", WHOLE, [2, 1]),
        ("nx", "round", FLOATS, [1, 3, 3, 5]),
        ("keras", "round", FLOATS, [1, 2, 3, 4]),
        ("keras", "median", FLOATS, [2.75]),
        ("torch", "median", FLOATS, [2.5]),
    ],
)
def test_a_model_file_has_the_values_of_its_framework(framework, layer, x, expected):
    template = "f32[4]" if x is FLOATS else "i32[2]"
    report = report_of_text(f'framework: {framework}\ninputs: {{x: "{template}"}}\nlayers: [{layer}]')
    assert same_values.exported_module(report)(x).flatten().tolist() == pytest.approx(expected)


def test_a_name_may_hold_any_word():
    layers = "[{op: relu, name: a_module_b}, {op: exp, name: c_device_d}, {op: add, inputs: [a_module_b, c_device_d]}]"
    exported = same_values.exported_module(report_of_text(f'inputs: {{x: "f32[4]"}}\nlayers: {layers}'))
    assert torch.equal(exported(FLOATS), FLOATS + FLOATS.exp())
