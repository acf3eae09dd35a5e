"""What a fold or an inset says must hold of every block that it stands for."""

import random
import re
from typing import NamedTuple

import pytest

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.view import Options, frames_around

torch = pytest.importorskip("torch")
nn = torch.nn


class Plan(NamedTuple):
    kernels: tuple
    stride: int
    projects: bool
    pools: bool


def unit(kernel, stride=1):
    return nn.Sequential(nn.Conv2d(4, 4, kernel, stride, kernel // 2), nn.BatchNorm2d(4))


class Bottleneck(nn.Module):
    def __init__(self, plan, shortcut_first):
        super().__init__()
        self.shortcut_first = shortcut_first
        self.proj = unit(1, plan.stride) if plan.projects else nn.Identity()
        strides = [1 if plan.pools or n != 1 else plan.stride for n in range(len(plan.kernels))]
        self.path = nn.Sequential(
            *(each for k, s in zip(plan.kernels, strides) for each in (unit(k, s), nn.ReLU()))
        )
        self.pool = nn.MaxPool2d(3, plan.stride, 1) if plan.pools else nn.Identity()

    def forward(self, x):
        if self.shortcut_first:
            return self.proj(x) + self.pool(self.path(x))
        return self.pool(self.path(x)) + self.proj(x)


def generated(seed):
    rng, plans = random.Random(seed), []
    for _ in range(rng.randint(2, 3)):
        kernels = (1, rng.choice([3, 3, 5]), *rng.choice([(1,), (1,), (), (3, 1)]))
        stride = rng.choice([1, 2, 2])
        plans.append(Plan(kernels, stride, stride > 1 or rng.random() < 0.5, rng.random() < 0.2))
        plans += [Plan(kernels, 1, False, False)] * rng.randint(0, 3)
    model = nn.Sequential(*(Bottleneck(plan, seed % 2) for plan in plans), nn.Flatten())
    return plans, mv.check(model, "f32[batch, 4, 32, 32]", witness=False)._report


def drawn(report, **options):
    return Picture(report, Options(style="compact", **options)).view


def number_of(box):
    return int(box.nodes[0].partition(".")[0])


def count_of(title):
    return int(title.partition(" × ")[2] or 1)


def assert_true(view, frame, plans):
    """`frame` is drawn for the blocks with these plans."""
    around = frames_around(view)
    boxes = [box for box in view.boxes if frame.id in around[box.id]]
    copies = {each.id: each.copies for each in view.frames if each != frame}

    def share(box):
        said = f"{box.title} {box.aside}"
        if "if the shape changes" in said:
            return [plan.stride > 1 for plan in plans]
        if "if the shapes match" in said:
            return [plan.stride == 1 for plan in plans]
        if "not in the first block" in said:
            return [False] + [True] * (len(plans) - 1)
        if "not in the last block" in said:
            return [True] * (len(plans) - 1) + [False]
        if "only in the last block" in said:
            return [False] * (len(plans) - 1) + [True]
        if "in every other block" in said:
            return len(plans) / 2
        if "in the first only" in box.aside.split(" · ") or "only in the first block" in said:
            return [True] + [False] * (len(plans) - 1)
        found = re.search(r"in (\d+) of (?:the )?(\d+)", said)
        assert not found or int(found[2]) == len(plans)
        return int(found[1]) if found else len(plans)

    def of(part):
        return [box for box in boxes if box.nodes and f".{part}" in box.nodes[0]]

    for part, has in ("proj", [p.projects for p in plans]), ("pool", [p.pools for p in plans]):
        assert bool(of(part)) == any(has)
        assert all(share(box) in (has, sum(has)) for box in of(part))
    convs = [
        box
        for box in of("path")
        if "conv" in box.title
        for _ in range(count_of(box.title) * copies.get(box.frame, 1))
    ]
    kernels = [
        (
            set(map(int, re.search(r"k = ([\d or]+)", box.aside)[1].split(" or ")))
            if box.title[0] == "k"
            else {int(box.title[0])}
        )
        for box in convs
    ]
    optional = [box for box in convs if share(box) != len(plans)]
    assert len(optional) <= 1
    short = [plan for plan in plans if len(plan.kernels) < len(convs)]
    assert all(share(box) in (len(plans) - len(short), [p not in short for p in plans]) for box in optional)
    for plan in plans:
        kept = [pair for pair in zip(convs, kernels) if plan not in short or pair[0] not in optional]
        assert len(kept) == len(plan.kernels)
        for at, ((box, allowed), kernel) in enumerate(zip(kept, plan.kernels)):
            strides = re.search(r"stride ([\d or]+)", box.aside)
            assert kernel in allowed
            if "stride 2 in the first only" in box.aside and plan is not plans[0]:
                strides = None
            assert str(plan.stride if at == 1 and not plan.pools else 1) in (strides[1] if strides else "1")


@pytest.mark.parametrize("seed", range(24))
def test_folds_and_insets_hold_of_every_block(seed):
    plans, report = generated(seed)

    view = drawn(report, layout="insets")
    lettered = {}
    closed = [box for box in view.boxes if box.frame is None and "Bottleneck" in box.title]
    assert sum(count_of(box.title) for box in closed) == len(plans)
    for box in closed:
        assert not re.match(r"\(\w, ", box.title)
        lettered.setdefault(box.title[:3], []).extend(plans[number_of(box) :][: count_of(box.title)])
    insets = [frame for frame in view.frames if frame.is_inset]
    assert insets
    for inset in insets:
        assert_true(view, inset, lettered[inset.title[:3]])

    view = drawn(report, depth=2)
    blocks = [frame for frame in view.frames if frame.title.startswith("Bottleneck")]
    assert sum(frame.copies for frame in blocks) == len(plans)
    for frame in blocks:
        assert_true(view, frame, plans[int(frame.id) :][: frame.copies])


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Bottleneck(Plan((1, 3), 1, False, False), False) for _ in range(6))

    def forward(self, x):
        return [x := layer(x) for layer in self.layers][1::2]


class Scales(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.ModuleList(unit(3, 2**n) for n in range(3))

    def forward(self, taps):
        return [step(tap) for step, tap in zip(self.steps, taps)]


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.scales = Tapped(), Scales()
        self.heads = nn.ModuleList(nn.Conv2d(4, 1, 1) for _ in range(3))

    def forward(self, x):
        return torch.cat([head(y).flatten(1) for head, y in zip(self.heads, self.scales(self.encoder(x)))], 1)


def test_taps_stay_in_sight_and_no_size_stands_for_several():
    report = mv.check(Dense(), "f32[batch, 4, 16, 16]", witness=False)._report
    assert [box.title for box in drawn(report, layout="insets").boxes].count("(a) Bottleneck × 2") == 3
    view = drawn(report, depth=0)
    scales = next(box for box in view.boxes if box.id == "scales")
    assert {link.label for link in view.links if link.source == scales.id} == {"4×16×16", "4×8×8", "4×4×4"}
    assert "×" not in scales.aside


class Stage(nn.Module):
    def __init__(self, before=None, after=None):
        super().__init__()
        self.before, self.after = before or nn.Identity(), after or nn.Identity()
        self.blocks = nn.Sequential(*(Bottleneck(Plan((1, 3), 1, False, False), False) for _ in range(2)))

    def forward(self, x):
        return self.after(self.blocks(self.before(x)))


def test_a_closed_stage_says_where_it_resamples():
    stages = Stage(before=unit(3, 2)), Stage(after=nn.MaxPool2d(2)), Stage(after=nn.Upsample(scale_factor=2))
    view = drawn(mv.check(nn.Sequential(*stages), "f32[batch, 4, 16, 16]", witness=False)._report, depth=0)
    assert [box.aside for box in view.boxes if box.title == "Stage"] == [
        "downsample first · Bottleneck × 2 · 4×8×8",
        "Bottleneck × 2 · 4×8×8 · then downsample",
        "Bottleneck × 2 · 4×4×4 · then upsample",
    ]


def test_an_overview_shows_the_step_that_resamples_beside_its_blocks():
    model = nn.Sequential(Stage(before=unit(3, 2)), Stage(after=nn.Upsample(scale_factor=2)))
    view = drawn(mv.check(model, "f32[batch, 4, 16, 16]", witness=False)._report, layout="insets")
    assert [box.title for box in view.boxes if box.frame is None][1:-1] == [
        "3×3 conv",
        "(a) Bottleneck × 4",
        "2× upsample",
    ]


class Fused(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.first, self.last = unit(1), nn.Conv2d(8, 4, 1)
        self.blocks = nn.Sequential(*(Bottleneck(Plan((1, 3), 1, False, False), False) for _ in range(count)))

    def forward(self, x):
        return self.last(torch.cat([x, self.blocks(self.first(x))], 1))


def test_blocks_that_differ_in_the_length_of_a_repeat_share_an_inset_that_gives_the_range():
    model = nn.Sequential(Fused(2), nn.MaxPool2d(2), Fused(4), nn.MaxPool2d(2), Fused(3), nn.Flatten())
    view = drawn(mv.check(model, "f32[batch, 4, 16, 16]", witness=False)._report, layout="insets")
    assert [box.title for box in view.boxes].count("(a) Fused") == 3
    assert any(each.title.endswith("Bottleneck × 2 to 4") for each in (*view.boxes, *view.frames))


class Outer(nn.Module):
    def __init__(self, pools):
        super().__init__()
        self.early = Bottleneck(Plan((1, 3, 1), 1, False, pools), True)
        self.late = Bottleneck(Plan((1, 3, 1), 1, False, False), True)

    def forward(self, x):
        return self.late(self.early(x).tanh())


def test_a_block_inside_near_copies_is_counted_as_each_copy_has_it():
    model = nn.Sequential(Outer(True), Outer(False), Outer(False), nn.Flatten())
    view = drawn(mv.check(model, "f32[batch, 4, 16, 16]", witness=False)._report, layout="insets")
    assert [box.aside for box in view.boxes if "max pool" in box.title] == ["only in the first block"]


class SqueezeExcite(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.fc1, self.fc2 = nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 2, 1), nn.Conv2d(2, 4, 1)

    def forward(self, x):
        return x * self.fc2(self.fc1(self.pool(x)).relu()).sigmoid()


class Mobile(nn.Module):
    def __init__(self, excites):
        super().__init__()
        self.path = nn.Sequential(unit(1), unit(3), *[SqueezeExcite()] * excites, unit(1))

    def forward(self, x):
        return x + self.path(x)


def test_the_layer_after_an_optional_block_is_not_taken_for_one_inside_it():
    model = nn.Sequential(Mobile(True), nn.MaxPool2d(2), Mobile(False), nn.Flatten())
    view = drawn(mv.check(model, "f32[batch, 4, 16, 16]", witness=False)._report, layout="insets")
    noted = [box.title for box in view.boxes if "in 1 of the 2 blocks" in box.aside]
    assert len(noted) == 1 and "Squeeze-excite" in noted[0]
