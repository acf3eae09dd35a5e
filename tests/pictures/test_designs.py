"""A figure shows a model's design, however its code is cut into modules."""

import pytest
from pictures.geometry import flaws

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.layout.ladder import u_of
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.view import Options

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

IMAGE, TOKENS = "f32[batch, 8, 32, 32]", "f32[batch, 16, 8]"


def figure(model, inputs=IMAGE, **options):
    options = Options(style="compact", **options)
    view = Picture(mv.check(model, inputs, witness=False)._report, options).view
    assert list(flaws(view, lay_out(view, options))) == []
    return view


def titles(view, frame=...):
    return [box.title for box in view.boxes if box.shape != "fork" and frame in (..., box.frame)]


def insets(view):
    return {frame.title[4:]: frame.id for frame in view.frames if frame.is_inset}


def asides(view, title):
    return [box.aside for box in view.boxes if title in box.title]


def has_a_u(view):
    members = Members(view)
    return bool(u_of(Members(members.part(id for id in members.all if id not in insets(view).values()))))


def conv(before=8, after=8, kernel=3, **options):
    return nn.Sequential(nn.Conv2d(before, after, kernel, padding=kernel // 2, **options), nn.ReLU())


class Residual(nn.Module):
    def __init__(self, scale=1):
        super().__init__()
        self.first, self.second, self.scale = conv(), conv(), scale

    def forward(self, x):
        return x + self.second(self.first(x)) * self.scale


class Level(nn.Module):
    def __init__(self, depth):
        super().__init__()
        inner = [Level(depth - 1)] * (depth > 1) if depth > 1 else []
        up = nn.ConvTranspose2d(16 if inner else 8, 8, 2, 2)
        self.body = nn.Sequential(nn.Conv2d(8, 8, 2, 2), *inner, up)

    def forward(self, x):
        return torch.cat([x, self.body(x)], 1)


def test_a_u_that_is_built_by_recursion_is_one_u():
    view = figure(nn.Sequential(conv(), Level(4), conv(16, 1)))
    assert has_a_u(view) and titles(view).count("Concat") == 4 and not view.frames


def test_a_level_of_a_recursive_u_can_still_be_asked_for():
    view = figure(nn.Sequential(conv(), Level(4), conv(16, 1)), focus=("1.body.1",))
    assert "Level" in [frame.title for frame in view.frames]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Residual() for _ in range(8))

    def forward(self, x):
        return [x := block(x) for block in self.blocks][1::2]


class Reassemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(conv(kernel=1) for _ in range(4))
        self.resizes = nn.ModuleList(nn.Conv2d(8, 8, 2**n, 2**n) for n in range(4))

    def forward(self, taps):
        return [resize(project(tap)) for project, resize, tap in zip(self.projections, self.resizes, taps)]


class Fusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.mix = nn.ConvTranspose2d(8, 8, 2, 2), conv(16)

    def forward(self, x, skip):
        return self.mix(torch.cat([self.up(x), skip], 1))


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.reassemble = Encoder(), Reassemble()
        self.fusions = nn.ModuleList(Fusion() for _ in range(3))

    def forward(self, x):
        *skips, x = self.reassemble(self.encoder(x))
        for fusion in self.fusions:
            x = fusion(x, skips.pop())
        return x


def test_taps_of_one_size_make_a_u_with_a_box_on_each_skip_and_insets():
    view = figure(Dense())
    assert has_a_u(view) and sum("Reassemble" in title for title in titles(view, None)) == 4
    assert {"Input", "Skip connection"} <= set(titles(view, insets(view)["Fusion"]))


class Exchange(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_text, self.to_image = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, text_feats, image_feats):
        return text_feats + self.to_text(image_feats).relu(), image_feats + self.to_image(text_feats).relu()


class TwoStreams(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.layers = nn.ModuleList(Exchange() for _ in range(3))

    def forward(self, a, b):
        a, b = self.first(a), self.second(b)
        for layer in self.layers:
            a, b = layer(a, image_feats=b)
        return a + b


def test_an_insets_inputs_have_the_names_of_its_parameters():
    view = figure(TwoStreams(), [TOKENS, TOKENS], layout="insets")
    (inset,) = insets(view).values()
    inputs = {box.title: box.id for box in view.boxes if box.frame == inset and box.is_input}
    assert set(inputs) == {"Text features", "Image features"}
    feeding = {link.target: link.source for link in view.links}
    source = feeding["layers.0.to_text"]
    assert inputs["Image features"] in (source, feeding.get(source))


@pytest.mark.parametrize(("scale", "is_shown"), [(0.2, True), (1, False)])
def test_the_factor_on_a_residual_branch_is_shown(scale, is_shown):
    assert ("× 0.2" in titles(figure(nn.Sequential(Residual(scale), Residual(scale))))) == is_shown


class Operator(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = (
            nn.ModuleList(nn.Conv2d(8, 8, k, padding=k // 2) for _ in range(4)) for k in (5, 1)
        )
        self.blocks, self.head = nn.ModuleList(Residual() for _ in range(4)), nn.Conv2d(8, 1, 1)

    def forward(self, x):
        for n in range(4):
            x = self.blocks[n](x) + self.narrow[n](x)
            x = F.gelu(x) if n < 3 else x
        return self.head(x)


def test_a_last_copy_without_its_activation_is_counted_and_the_line_goes_on_from_that():
    view = figure(Operator(), depth=1)
    (gelu,) = (box for box in view.boxes if box.title == "GELU")
    assert [frame.copies for frame in view.frames] == [4] and gelu.aside == "not in the last block"
    assert [link.target for link in view.links if link.source == gelu.id] == ["head"]


class Cropped(nn.Module):
    def __init__(self, keeps_the_start):
        super().__init__()
        self.conv, self.keeps_the_start = nn.Conv1d(16, 4, 3, padding=4, dilation=2), keeps_the_start

    def forward(self, x):
        return self.conv(x)[:, :, :-4] if self.keeps_the_start else self.conv(x)[:, :, 4:]


@pytest.mark.parametrize("keeps_the_start", [True, False])
def test_a_convolution_is_causal_if_its_end_is_cropped(keeps_the_start):
    assert ("1D causal conv" in titles(figure(Cropped(keeps_the_start), TOKENS))) == keeps_the_start


class Dueling(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc0, self.fc1, self.fc2 = nn.Linear(8, 8), nn.Linear(8, 1), nn.Linear(8, 4)

    def forward(self, x):
        x = self.fc0(x)
        value = self.fc1(x)
        advantage = self.fc2(x)
        spread = torch.exp(-(advantage**2))
        return value + spread


def test_heads_that_look_alike_and_formulas_are_named_after_their_variables():
    view = figure(Dueling(), "f32[batch, 8]")
    assert asides(view, "Linear")[1:] == ["value · 1", "advantage · 4"]
    assert "Spread" in titles(view) and "Exp" not in titles(view)


class GMU(nn.Module):
    """Gated Mixing Unit, which weighs one path by another."""

    def __init__(self):
        super().__init__()
        self.a, self.b = conv(), conv()

    def forward(self, x):
        return self.a(x) * self.b(x)


def test_an_acronym_is_spelt_out_from_its_docstring():
    assert "Gated mixing unit × 2" in titles(figure(nn.Sequential(GMU(), GMU(), conv()), depth=0))


def test_a_numbered_batch_is_left_out_of_shapes():
    view = figure(nn.Sequential(conv(8, 4), conv(4, 6)), "f32[2, 8, 32, 32]")
    assert asides(view, "conv")[0] == "ReLU · 4×32×32" and view.boxes[0].aside == "2×8×32×32"


class Pooled(nn.Module):
    def __init__(self, bins):
        super().__init__()
        self.pool, self.mix = nn.AdaptiveAvgPool2d(bins), conv(kernel=1)

    def forward(self, x):
        return F.interpolate(self.mix(self.pool(x)), x.shape[2:])


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(Pooled(bins) for bins in (2, 4, 8))

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], 1)


def test_branches_of_one_class_say_how_they_differ():
    said = asides(figure(Pyramid(), depth=0), "Pooled")
    assert [f"pooled to {n}×{n}" in aside for n, aside in zip((2, 4, 8), said)] == [True] * 3


class Split(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.conv_in, self.conv_side, self.conv_out = conv(8, 16), conv(kernel=1), conv(16, 8, 1)
        self.blocks = nn.Sequential(*(Residual() for _ in range(count)))

    def forward(self, x):
        kept, worked = self.conv_in(x).chunk(2, 1)
        return self.conv_out(torch.cat([kept, self.conv_side(self.blocks(worked))], 1))


def test_blocks_that_differ_only_in_a_count_share_an_inset():
    view = figure(nn.Sequential(Split(2), nn.MaxPool2d(2), Split(5)), layout="insets")
    assert titles(view, None).count("(a) Split") == 2
    assert any(each.title.endswith("× 2 to 5") for each in (*view.boxes, *view.frames))


class Faces(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(conv(stride=2) for _ in range(3))
        self.boxes, self.scores = (nn.ModuleList(nn.Conv2d(8, n, 1) for _ in range(3)) for n in (4, 2))

    def forward(self, x):
        levels = [x := down(x) for down in self.down]
        return [
            torch.cat([head(level).view(len(x), -1) for head, level in zip(heads, levels)], 1)
            for heads in (self.boxes, self.scores)
        ]


def test_the_heads_of_all_levels_are_one_stack_of_each_kind():
    view = figure(Faces())
    stacks = [box for box in view.boxes if box.stacked]
    assert [(box.title, box.aside) for box in stacks] == [("1×1 conv × 3", "one for each level")] * 2
    assert [sum(link.target == box.id for link in view.links) for box in stacks] == [3, 3]


class Attend(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.proj = nn.Conv2d(8, 24, 1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        q, k, v = self.qkv(x).flatten(2).chunk(3, 1)
        return x + self.proj((v @ (q.mT @ k).softmax(-1)).view_as(x))


class ResBlock(Residual):
    def forward(self, x):
        return x + self.first(F.silu(self.second(F.silu(x))))


def test_a_residual_block_and_the_attention_after_it_are_not_called_attention():
    model = nn.Sequential(
        nn.Sequential(ResBlock(), Attend()), nn.MaxPool2d(2), nn.Sequential(ResBlock(), Attend())
    )
    assert not [title for title in titles(figure(model, depth=0)) if title.endswith("Self-attention")]


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.pooler = conv(), nn.Conv2d(8, 3, 5)

    def forward(self, x):
        return {"features": (x := self.body(x)), "pooled": self.pooler(x)}


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = Inner(), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        inner = self.inner(x)
        return {"logits": self.head(inner["features"]), "inner_output": inner}


def test_what_only_an_inner_models_output_needs_is_not_left_leading_nowhere():
    assert titles(figure(Outer())) == ["Input", "3×3 conv", "1×1 conv", "Logits"]


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        self.paths, self.gate = nn.ModuleList(conv(kernel=k) for k in (1, 3, 5)), GMU()

    def forward(self, x):
        a, b, c = [path(x) for path in self.paths]
        return self.gate(a) + self.gate(b) + self.gate(c)


def test_the_calls_of_a_module_are_folded_all_or_none():
    assert asides(figure(Shared(), depth=0), "Gate") == ["shared weights"] * 3
