"""Blocks of one class are drawn alike, and what a figure says of one holds for each."""

import pytest
from pictures.test_designs import Residual, asides, conv, figure, has_a_u, insets, titles

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.view import Options

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

SIGNAL = "f32[batch, 8, frames]"


def words(view):
    return " | ".join(f"{box.title} · {box.aside}" for box in view.boxes)


class Bin(nn.Module):
    def __init__(self, side):
        super().__init__()
        norm = [nn.BatchNorm2d(2)] * (side > 1)
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(side), nn.Conv2d(8, 2, 1), *norm, nn.ReLU())

    def forward(self, x):
        return F.interpolate(self.pool(x), size=x.shape[2:])


class Bins(nn.Module):
    def __init__(self):
        super().__init__()
        self.bins = nn.ModuleList(map(Bin, (1, 2, 4, 8)))

    def forward(self, x):
        return torch.cat([x, *(each(x) for each in self.bins)], 1)


def test_branches_of_one_class_share_an_inset_that_gives_no_one_factor():
    view = figure(nn.Sequential(*(Residual() for _ in range(3)), Bins(), conv(16)), layout="insets")
    assert len({title for title in titles(view) if title.endswith(" Bin")}) == 1
    assert len(asides(view, " Bin")) >= 4 and "Upsample" in titles(view, insets(view)["Bin"])


def test_a_pointwise_convolution_has_no_dilation():
    view = figure(nn.Sequential(nn.Conv2d(8, 8, 1, dilation=2), nn.Conv2d(8, 8, 3, dilation=4)))
    assert "dilation 4" in words(view) and "dilation 2" not in words(view)


class Units(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.spread = nn.ModuleList(nn.Conv1d(8, 8, kernel, padding="same", dilation=d) for d in (1, 3, 5))
        self.mix = nn.ModuleList(nn.Conv1d(8, 8, kernel, padding="same") for _ in range(3))

    def forward(self, x):
        for spread, mix in zip(self.spread, self.mix):
            x = x + mix(F.relu(spread(F.relu(x))))
        return x


def test_three_units_that_differ_in_dilation_fold_and_keep_their_count():
    view = figure(nn.Sequential(Units(3), nn.ConvTranspose1d(8, 8, 4, 4), Units(5)), SIGNAL, layout="insets")
    repeats = [frame for frame in view.frames if frame.copies == 3]
    assert repeats and {frame.detail for frame in repeats} == {"dilation 1, 3, 5"}
    assert "8×(4 frames)" in words(view)


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = conv(), conv()

    def forward(self, x):
        return ((self.first(x) - self.second(x)) ** 2).mean()


def test_a_squared_error_is_one_box():
    said = titles(figure(Loss()))
    assert "Mean squared error" in said and "Square" not in said


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(8, 4), nn.Linear(8, 4)

    def forward(self, a, b):
        level = a.mean(1, keepdim=True)
        scores = self.left(a - level) @ self.right(b).t()
        return {"scores": scores, "reversed": scores.t(), "level": level}


def test_a_transposed_output_and_an_input_statistic_get_no_box():
    view = figure(Pair(), {"a": "f32[n, 8]", "b": "f32[m, 8]"})
    assert [box.title for box in view.boxes if box.output] == ["Scores"]


class Last(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.Conv1d(8, 4, 3), nn.Linear(4, 2)

    def forward(self, x):
        return self.out(self.conv(x)[:, :, -1])


def test_the_end_of_a_signal_is_its_last_step():
    assert "Select last step" in titles(figure(Last(), "f32[batch, 8, 20]"))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.score = conv(kernel=1), conv(kernel=1), conv(8, 1, 1)

    def forward(self, coarse, skip):
        return skip * self.score(self.a(coarse) + self.b(skip)).sigmoid()


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(conv(stride=2) for _ in range(4))
        self.up = nn.ModuleList(nn.ConvTranspose2d(8, 8, 2, 2) for _ in range(4))
        self.gates = nn.ModuleList(Gate() for _ in range(4))
        self.merge = nn.ModuleList(conv(16) for _ in range(4))

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, gate, merge in zip(self.up, self.gates, self.merge):
            x = up(x)
            x = merge(torch.cat([gate(x, skips.pop()), x], 1))
        return x


def test_a_gate_on_each_skip_leaves_a_u_a_u():
    assert has_a_u(figure(Gated()))


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.stems, self.cls_convs, self.reg_convs = (
            nn.ModuleList(conv() for _ in range(3)) for _ in range(3)
        )

    def forward(self, levels):
        found = []
        for level, stem, classify, regress in zip(levels, self.stems, self.cls_convs, self.reg_convs):
            x = stem(level)
            found.append(torch.cat([classify(x).sigmoid(), regress(x)], 1))
        return torch.cat([each.flatten(2) for each in found], 2)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Sequential(conv(stride=2), Residual(), Residual()) for _ in range(3))
        self.head = Heads()

    def forward(self, x):
        return self.head([x := stage(x) for stage in self.stages])


def test_a_head_that_collects_its_levels_is_one_block_for_each_with_named_branches():
    view = figure(Detector(), layout="insets")
    assert sum(title.endswith(") Heads") for title in titles(view, None)) == 3
    assert "class" in words(view) and "regression" in words(view)


class SelfGate(Gate):
    def forward(self, x):
        return super().forward(x, x)


class Flat(nn.Module):
    """Its stages are no modules."""

    def __init__(self):
        super().__init__()
        for at in range(24):
            self.add_module(f"part{at}", Residual() if at % 2 else SelfGate())

    def forward(self, x):
        for at, block in enumerate(self.children()):
            x = block(F.max_pool2d(x, 2, 1) if at else x)
        return x


def test_a_stage_that_is_called_after_its_block_says_what_else_it_does():
    view = figure(Flat(), layout="insets")
    assert words(view).count("max pool first") == 23


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)), nn.ELU()

    def forward(self, x):
        return self.act(self.conv(x))


class Transition(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.down, self.steps = nn.Conv2d(8, 8, 2, 2), nn.Sequential(*(Step() for _ in range(depth)))

    def forward(self, x):
        x = self.down(x)
        return F.elu(x + self.steps(x))


def test_a_repeat_of_one_layer_has_no_frame():
    view = figure(nn.Sequential(conv(), *map(Transition, (2, 3, 3))), layout="insets")
    assert "3×3 conv × 2 to 3" in titles(view) and all(frame.is_inset for frame in view.frames)


class Deep(nn.Module):
    def __init__(self, levels):
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(conv(stride=2), Residual()) for _ in range(levels))
        up = (nn.Sequential(Residual(), nn.ConvTranspose2d(8, 8, 2, 2)) for _ in range(levels))
        self.up = nn.ModuleList(up)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up in self.up:
            x = up(x) + skips.pop()
        return x


def test_the_default_style_makes_no_block_of_the_deepest_levels_of_a_u():
    view = Picture(mv.check(Deep(8), "f32[batch, 8, 256, 256]", witness=False)._report, Options(depth=0)).view
    assert sum(box.id.startswith("add") for box in view.boxes) == 8 and has_a_u(view)
