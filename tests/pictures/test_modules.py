"""Pictures of PyTorch modules, whose names and loops are not made for a picture."""

import re

from modelviz.render.picture.fold.folding import fold
from modelviz.render.picture.view import Options
from modelviz.render.summary.rows import Outline
from support import need_module, report_of

torch = need_module("torch")
nn = torch.nn


def view_of(module, template, **options):
    name = "input" if isinstance(module, nn.Sequential) else "x"
    return fold(report_of(module, {name: template}), Options(**options))


def titles(view):
    return [each.title for each in (*view.frames, *view.boxes) if each.title]


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.b(self.a(x.flatten(1, 2))).reshape(x.shape)


class Halves(Stage):
    def forward(self, x):
        first, second = self.a(x), self.b(x).sum(1)
        return first, second


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.halves = Halves()

    def forward(self, x):
        first, second = self.halves(x)
        return first.sum(1) + second


def test_a_closed_block_shows_what_it_gives_after_its_hidden_reshape():
    module = nn.Sequential(Stage(), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    assert view_of(module, "f32[2, 3, 5, 8]", depth=0).boxes[1].templates == ("f32[2, 3, 5, 8]",)


def test_the_summary_lists_all_that_a_closed_block_gives():
    rows = Outline(report_of(Joined(), {"x": "f32[2, 8]"}), depth=0).rows()
    assert rows[1].outputs == ["f32[2, 8]", "f32[2]"]


class Ticks(nn.Module):
    def __init__(self, turns=None):
        super().__init__()
        self.cell, self.read, self.turns = nn.GRUCell(8, 8), nn.Linear(8, 8), turns

    def forward(self, x):
        state, steps = None, []
        for tick in range(self.turns or x.shape[1]):
            state = self.cell(x[:, tick], state)
            steps.append(self.read(state))
        return torch.stack(steps, 1)


def test_a_loop_over_time_is_one_step():
    assert titles(view_of(Ticks(), "f32[batch, t, 8]")) == ["step × t", "x", "index", "cell", "read", "stack"]


def test_a_loop_of_fixed_length_keeps_its_number_whatever_the_batch_was_tried_at():
    for turns in 2, 3, 4:
        assert titles(view_of(Ticks(turns), "f32[batch, 9, 8]"))[0] == f"step × {turns}"


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(8, 4)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 9), nn.GELU(), nn.Linear(9, 8)) for _ in range(4)
        )

    def forward(self, x):
        weights, total = self.gate(x).softmax(-1), torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            total = total + expert(x) * weights[:, index, None]
        return total


def test_experts_that_add_to_a_running_sum_are_one_stack():
    view = view_of(Experts(), "f32[n, 8]", depth=0)
    assert [(box.title, box.stacked) for box in view.boxes if box.shape == "block"] == [("experts × 4", True)]


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(8))

    def forward(self, x):
        return self.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def test_a_hand_written_norm_is_one_box_and_numbered_layers_take_their_class():
    view = view_of(nn.Sequential(nn.Linear(8, 8), Scaled(), *[nn.ReLU()] * 2), "f32[2, 8]")
    assert titles(view) == ["input", "Linear", "Scaled", "ReLU", "ReLU"]
    assert view.boxes[2].family == "norm" and "8 params" in view.boxes[2].details


class Down(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.MaxPool1d(2), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4))

    def forward(self, x):
        return self.body(x)


def test_a_wrapper_keeps_its_class_and_running_statistics_are_not_frozen_weights():
    view = view_of(nn.Sequential(nn.Conv1d(3, 4, 1), Down(), nn.Tanh()), "f32[2, 3, 8]", depth=0)
    assert view.boxes[2].title == "Down block" and not re.search("Sequential|frozen", view.boxes[2].tooltip)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(8, 8).requires_grad_(False)
        self.lora_a, self.lora_b = nn.Linear(8, 1, bias=False), nn.Linear(1, 8, bias=False)

    def forward(self, x):
        return self.base(x) + self.lora_b(self.lora_a(x))


def test_frozen_weights_and_adapters_show_on_closed_blocks():
    module = nn.Sequential(nn.Linear(8, 8).requires_grad_(False), Adapted(), nn.Tanh())
    _, frozen, adapted, _ = view_of(module, "f32[2, 8]", depth=0).boxes
    assert "72 frozen" in frozen.details and {"16 in LoRA", "72 frozen"} <= set(adapted.details)
    assert view_of(module, "f32[2, 8]", depth=0, style="compact").boxes[2].aside == "frozen + LoRA"


class Rescaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*(nn.Linear(4, 4) for _ in range(100)))

    def forward(self, x):
        a, b, c, d = self.body(x).unbind(1)
        return torch.stack([a * 2, b * 3, c * 2, d * 3], 1)


def test_the_arithmetic_that_ends_a_large_model_is_one_box():
    last = view_of(Rescaled(), "f32[batch, 4]").boxes[-1]
    assert last.title == "post-processing" and last.output


def test_a_guessed_input_is_drawn_and_needs_no_note():
    report = report_of(nn.Linear(8, 2))
    assert [each.code for each in report.diagnostics] == ["guessed-input"]
    assert fold(report, Options()).messages == ()
