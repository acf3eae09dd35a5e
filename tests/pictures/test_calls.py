"""A module that is called several times is drawn the same each time, and its calls fold."""

import pytest
from pictures.test_designs import IMAGE, TOKENS, asides, conv, figure, titles
from pictures.test_flow import labels, model
from pictures.test_lookalikes import linears

torch = pytest.importorskip("torch")
nn = torch.nn


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.recurrent = (nn.Parameter(torch.randn(8, 8)) for _ in range(2))

    def forward(self, x, state, table):
        return (x @ self.weight + state @ self.recurrent + table).tanh()


def unrolled(self, x):
    state = self.first(x[:, 0])
    for at in range(5):
        state = self.cell(x[:, at], state, self.table)
    return state


def test_every_turn_of_a_cell_with_its_own_parameters_is_in_the_loop():
    net = model(unrolled, first=nn.Linear(8, 8), cell=Cell(), table=nn.Parameter(torch.randn(1, 8)))
    view = figure(net, TOKENS)
    (loop,) = [frame for frame in view.frames if frame.loops]
    assert loop.copies == 5 and titles(view).count("Linear") == 3 and "Select position at" in titles(view)
    assert [box.frame for box in view.boxes if box.title == "Table"] == [None]


class Block(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.first, self.second = conv(stride=stride), conv()
        self.downsample = nn.Conv2d(8, 8, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.downsample(x) + self.second(self.first(x))


def cameras(self, x):
    return torch.cat([self.projection(self.backbone(x[:, at])) for at in range(4)], 1)


def test_a_backbone_for_each_camera_is_drawn_once():
    stages = (nn.Sequential(Block(2), Block()) for _ in range(2))
    net = model(cameras, backbone=nn.Sequential(*stages), projection=nn.Conv2d(8, 4, 1))
    view = figure(net, "f32[batch, 4, 8, 32, 32]")
    assert "of all 4" in asides(view, "Concat")[0]


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = linears(2)

    def forward(self, x):
        return self.layers[0](x).relu(), self.layers[1](x).relu()


def two_tasks(self, x):
    both = self.towers(x)
    return self.layers[0](both[0]) * self.layers[1](both[1])


def test_two_values_of_one_shape_leave_a_closed_block_on_two_wires():
    assert labels(figure(model(two_tasks, towers=Towers(), layers=linears(2)), TOKENS, depth=0)) == [
        "output 1",
        "output 2",
    ]


def dealt_out(self, x):
    x = self.first(x)
    return torch.stack([layer(x[:, at]) for at, layer in enumerate(self.layers)], 1)


def test_a_layer_for_each_place_along_an_axis_is_one_stack():
    view = figure(model(dealt_out, first=nn.Linear(8, 8), layers=linears(4)), "f32[batch, 4, 8]")
    assert titles(view) == ["Input", "Linear", "Linear × 4", "Stack", "Output"]


def decoded(self, x):
    state, cell = self.first(x[:, 0]).chunk(2, -1)
    outputs = []
    for at in range(5):
        state, cell = self.cell(x[:, at], (state, cell))
        outputs.append(self.out(state))
    return torch.stack(outputs, 1)


def test_the_cell_state_of_an_lstm_is_no_cache():
    view = figure(model(decoded, first=nn.Linear(8, 16), cell=nn.LSTMCell(8, 8), out=nn.Linear(8, 2)), TOKENS)
    assert [frame.copies for frame in view.frames if frame.loops] == [5]


def refined(self, x):
    state = self.first(x).mean(1)
    for _ in range(self.turns):
        state = self.cell(self.read(x * state[:, None]).sum(1), state)
    return state


@pytest.mark.parametrize("turns", range(2, 8))
def test_a_loop_that_steps_along_no_axis_is_not_counted_by_one(turns):
    net = model(refined, first=nn.Linear(8, 8), read=nn.Linear(8, 8), cell=nn.GRUCell(8, 8), turns=turns)
    view = figure(net, "f32[batch, nodes, 8]")
    assert [frame.title for frame in view.frames if frame.loops] == [f"Step × {turns}"]


def matched(self, template, search):
    small, large = self.features(template), self.features(search)
    return self.first(small), self.second(large)


def test_the_wires_from_a_module_for_two_sizes_give_each():
    net = model(matched, features=Block(), first=Block(), second=conv(kernel=1))
    view = figure(net, {"template": "f32[batch, 8, 4, 4]", "search": "f32[batch, 8, 9, 9]"})
    assert labels(view) == ["8×4×4", "8×9×9"]


class Optional(nn.Module):
    def __init__(self, before):
        super().__init__()
        self.layers = nn.Sequential(conv(before), conv(), nn.GroupNorm(1, 8))

    def forward(self, x):
        out = self.layers(x)
        return x + out if x.shape == out.shape else out


def test_residual_sums_after_a_block_without_one_are_no_running_sum():
    view = figure(nn.Sequential(*map(Optional, (4, 8, 8, 8))), "f32[batch, 4, 8, 8]")
    assert not [title for title in titles(view) if title == "Add" or title.startswith("Sum over")]


def from_one_state(self, x, y):
    _, state = self.rnn(x)
    return self.rnn(y, state)[0] * self.rnn(y.flip(1), state)[0]


def test_a_state_that_two_later_calls_start_from_keeps_its_wires():
    view = figure(model(from_one_state, rnn=nn.GRU(8, 8, batch_first=True)), {"x": TOKENS, "y": TOKENS})
    assert labels(view) == ["state", "state"]


def back_to_the_input(self, x, context):
    return self.second(self.first(x, context, context)[0], x, x)[0]


def test_layers_that_attend_to_different_values_are_not_one_box():
    first, second = (nn.MultiheadAttention(8, 2, batch_first=True) for _ in range(2))
    view = figure(model(back_to_the_input, first=first, second=second), {"x": TOKENS, "context": TOKENS})
    assert titles(view).count("Cross-attention") == 2


def rolled_out(self, x):
    for _ in range(self.turns):
        x = torch.cat([x[:, 1:], self.layers[1](self.layers[0](x).relu()[:, -1])[:, None]], 1)
    return x


@pytest.mark.parametrize("turns", range(11, 15))
def test_a_loop_that_always_picks_the_last_step_is_not_counted_by_the_length(turns):
    view = figure(model(rolled_out, layers=linears(2), turns=turns), "f32[batch, seq, 8]")
    assert [frame.title for frame in view.frames if frame.loops] == [f"Step × {turns}"]


def cycled(self, a, b):
    fake = self.there(a)
    return self.back(fake), self.there(self.back(b))


def test_calls_whose_results_go_different_ways_are_not_one_box():
    view = figure(model(cycled, there=Block(), back=Block()), {"a": IMAGE, "b": IMAGE}, depth=0)
    assert len([box for box in view.boxes if box.shape == "block"]) == 4
