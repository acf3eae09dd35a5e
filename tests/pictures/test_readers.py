"""Figures of PyTorch modules, in a reader's words: what folds, what is named, and what is left out."""

import json
import re
import runpy
from functools import cache
from xml.etree import ElementTree

import pytest
from pictures.geometry import flaws

from modelviz.render.picture.draw import Picture
from modelviz.render.picture.fold.interest import Interest
from modelviz.render.picture.fold.outline import Outline
from modelviz.render.picture.layout.placing import lay_out, tears_a_block
from modelviz.render.picture.view import DIRECTIONS, LEGIBLE_WIDTH, STYLES, Options
from support import need_module, report_of, report_of_text

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional

IMAGE = {"x": "f32[batch, 8, 16, 16]"}


class Unit(nn.Module):
    def __init__(self, width=8, stride=1):
        super().__init__()
        self.conv1, self.conv2 = (
            nn.Conv2d(width // stride, width, 3, stride, 1),
            nn.Conv2d(width, width, 3, 1, 1),
        )
        self.skip = nn.Conv2d(width // stride, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.conv2(F.relu(self.conv1(x))) + self.skip(x))


class Rates(nn.Module):
    def __init__(self):
        super().__init__()
        convolutions = (nn.Conv2d(16, 2, 3, padding=rate, dilation=rate) for rate in (1, 2, 4))
        self.paths = nn.ModuleList(nn.Sequential(each, nn.ReLU()) for each in convolutions)

    def forward(self, x):
        return torch.cat([path(x) for path in self.paths], 1)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        stages = nn.Sequential(*(Unit() for _ in range(8))), nn.Sequential(Unit(16, 2), Unit(16), Unit(16))
        self.backbone, self.head = nn.Sequential(*stages), Rates()

    def forward(self, x):
        masks = self.head(self.backbone(x))
        return masks  # noqa: RET504 - its name is the output's


class Mixer(nn.Module):
    """Attention, with a name that doesn't say so."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(8, 8) for _ in range(4))

    def forward(self, x, memory):
        return self.o((self.q(x) @ self.k(memory).transpose(1, 2)).softmax(-1) @ self.v(memory))


class Layer(nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.a, self.b, self.drop = Mixer(), Mixer() if reads else None, nn.Dropout()
        self.net = nn.Sequential(nn.Linear(8, 9), nn.GELU(), nn.Linear(9, 8))

    def forward(self, x, memory=None):
        x = x + self.drop(self.a(x, x))
        x = x + self.b(x, memory) if self.b else x
        return x + self.net(x) / 1


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("pe", torch.zeros(5, 8))
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(reads) for _ in range(4)) for reads in (False, True)
        )

    def forward(self, source, target):
        memory = source + self.pe
        for layer in self.encoder:
            memory = layer(memory)
        for layer in self.decoder:
            target = layer(target, memory)
        return target


class Judge(nn.Module):
    def __init__(self):
        super().__init__()
        self.maker = nn.Conv2d(8, 8, 1)
        self.critic = nn.Sequential(nn.Conv2d(8, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 1, 3))

    def forward(self, x, real):
        fake = self.maker(x)
        return self.critic(real), self.critic(fake)


def look_up(table, where):
    return F.grid_sample(table, (where / 2 - 1).permute(0, 2, 3, 1), align_corners=True).abs()


class Refiner(nn.Module):
    """Its first turn works on a constant."""

    def __init__(self):
        super().__init__()
        self.update = nn.Sequential(nn.Conv2d(8, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1))

    def forward(self, x):
        where = torch.ones(x.shape[0], 2, 16, 16)
        for _ in range(5):
            where = where + self.update(look_up(x, where))
        return where


class Grower(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.conv = nn.GroupNorm(1, width), nn.Conv2d(width, 2, 1)

    def forward(self, earlier):
        return self.conv(self.norm(torch.cat(earlier, 1)).relu())


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Grower(8 + 2 * n) for n in range(5))

    def forward(self, x):
        earlier = [x]
        for layer in self.layers:
            earlier.append(layer(earlier))
        return torch.cat(earlier, 1)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.modulation, self.body = nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x, condition):
        shift, scale, gate = self.modulation(condition).chunk(3, 1)
        return x + gate * self.body(x * (1 + scale) + shift)


def channel_shuffle(x):
    return x.view(-1, 2, 2, 16, 16).transpose(1, 2).reshape(-1, 4, 16, 16)


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(8, 8, 1), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        mean, logvar = self.a(x).chunk(2, 1)  # noqa: RUF059
        return self.b(channel_shuffle(mean))


class Steered(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.a, self.b = nn.Linear(width, width + 1), nn.Linear(8, width + 1)

    def forward(self, x, time, text):
        return self.a(x) + self.b(time * text)


class Conditioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Steered(8 + n) for n in range(4))

    def forward(self, x, time, text):
        for block in self.blocks:
            x = block(x, time, text)
        return x


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.onward, self.skip = (nn.Conv2d(8, 8, 1) for _ in range(3))

    def forward(self, x):
        z = self.conv(x).tanh()
        return x + self.onward(z), self.skip(z)


class Summed(nn.Module):
    """The last block's residual is never used, which is a warning."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Skipping() for _ in range(6))

    def forward(self, x):
        total = 0
        for block in self.blocks:
            x, skip = block(x)
            total = total + skip
        return total


class Spare(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.conv = nn.Parameter(torch.ones(8)), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        return self.conv(x)


ROW = "f32[batch, 8]"
INPUTS = {
    Segmenter: IMAGE,
    Translator: {"source": "f32[batch, 5, 8]", "target": "f32[batch, 3, 8]"},
    Judge: {**IMAGE, "real": IMAGE["x"]},
    Refiner: IMAGE,
    Growing: IMAGE,
    Gated: {"x": ROW, "condition": ROW},
    Coder: IMAGE,
    Conditioned: {"x": ROW, "time": ROW, "text": ROW},
    Summed: IMAGE,
}


@cache
def checked(model):
    return report_of(model(), INPUTS[model])


def picture(model, **options):
    return Picture(checked(model), Options(**{"style": "compact", **options}))


def titles(things):
    return [re.sub(r"^\(\w\) ", "", each.title) for each in things if each.title]


def box(view, title):
    return next(each for each in view.boxes if title in each.title)


@pytest.mark.parametrize("model", INPUTS)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_each_is_laid_out_whole_with_no_number_for_a_name(model, style, direction):
    drawn = picture(model, style=style, direction=direction)
    view, layout = drawn.view, lay_out(drawn.view, drawn.options)
    assert list(flaws(view, layout)) == [] and set(layout.routes) == {*view.links, *view.returns}
    assert layout.width <= LEGIBLE_WIDTH or (style, direction) != ("compact", "top-down")
    assert [
        each for each in titles((*view.boxes, *view.frames)) if re.search(r"\.\d|\d layers|^stage", each)
    ] == []
    assert not any(link.label.isdigit() for link in view.links)


@pytest.mark.parametrize("model", INPUTS)
def test_svg_dot_and_mermaid_have_the_same_boxes_frames_and_edges(model):
    view = picture(model).view
    names = {box.id: f"n{index}" for index, box in enumerate(view.boxes)}
    svg = ElementTree.fromstring(picture(model).data)
    edges = sorted(
        (names[edge.get("data-source")], names[edge.get("data-target")])
        for edge in svg.iterfind(".//{*}g[@class='edge']")
    )
    dot, mermaid = (picture(model, format=format).data.decode() for format in ("dot", "mermaid"))
    assert sorted(re.findall(r"(n\d+) -> (n\d+)", dot)) == edges
    assert sorted(re.findall(r"^  (n\d+) [-=.]\S+(?: [^|\n]*\|)? (n\d+)$", mermaid, re.MULTILINE)) == edges
    frames = len(svg.findall(".//{*}g[@class='cluster']"))
    assert dot.count("subgraph ") == mermaid.count("subgraph ") == frames
    for text in dot, mermaid:
        assert set(re.findall(r"^\s+(n\d+) ?[(\[]", text, re.MULTILINE)) == set(names.values())


@pytest.mark.parametrize("style", STYLES)
def test_attention_is_named_by_where_its_queries_and_values_come_from(style):
    view = picture(Translator, style=style).view
    attention = [each for each in titles((*view.frames, *view.boxes)) if "attention" in each]
    assert sorted(attention) == ["Cross-attention", "Self-attention", "Self-attention"]


def test_a_figure_has_its_positions_and_no_dropout_or_division_by_one():
    said = titles(picture(Translator).view.boxes)
    assert "Add positional encoding" in said and said.count("MLP") == 2
    assert not {"Dropout", "Divide"}.intersection(said)


def test_a_first_block_with_a_projection_folds_and_the_difference_is_said():
    view = picture(Segmenter, depth=2).view
    assert titles(view.frames)[1:3] == ["Unit × 8", "Unit × 3"]
    asides = {
        each.id.rpartition(".")[2]: each.aside for each in view.boxes if each.id.startswith("backbone.1")
    }
    assert "if the shape changes" in asides["skip"] and "stride 2 in the first only" in asides["conv1"]
    assert "first" not in asides["conv2"]


def test_one_inset_stands_for_near_copies_and_counts_those_that_differ():
    view = picture(Segmenter, layout="insets").view
    unit, head = (frame for frame in view.frames if frame.is_inset)
    assert (unit.title, head.title) == ("(a) Unit", "(b) Rates")
    assert box(view, "Shortcut").aside.startswith("identity, or 1×1 conv · if the shape changes")
    assert "in 1 of 11" in str(picture(Segmenter, layout="insets", style="detailed").view.boxes)


def test_the_models_own_block_opens_before_its_backbone():
    outline = Outline(checked(Segmenter), Options())
    interest = Interest(outline.layers)
    factors = {part.kind: interest.factor(part) for part in outline.root.walk() if part.children}
    assert factors["Unit"] < 1 < factors["Rates"]
    assert "head" in [frame.id for frame in picture(Segmenter, style="detailed").view.frames]


def test_an_output_has_the_name_of_its_variable():
    assert [each.title for each in picture(Segmenter).view.boxes if each.output] == ["Masks"]
    (detailed,) = (each for each in picture(Segmenter, style="detailed").view.boxes if each.output)
    assert "output masks" in detailed.details


@pytest.mark.parametrize("style", STYLES)
def test_a_module_that_is_called_twice_is_drawn_once_with_both_inputs(style):
    view = picture(Judge, style=style).view
    (frame,) = view.frames
    assert (
        "shared by both inputs" if style == "compact" else "called twice"
    ) in frame.detail and "×" not in frame.title
    assert {link.source for link in view.links if link.target == "critic.0"} == {"real", "maker"}
    assert "i64" not in str([(box.templates, box.tooltip) for box in view.boxes])


def test_a_loop_folds_with_its_first_turn_and_has_an_arrow_back():
    view = picture(Refiner).view
    assert view.frames[0].title == "Step × 5"
    assert [(link.source, link.target) for link in view.returns] == [
        (box(view, "Where").id, box(view, "Look up").id)
    ]
    assert "running sum" in box(view, "Where").aside


def test_blocks_that_each_take_all_earlier_outputs_fold():
    view = picture(Growing).view
    assert titles(view.frames) == ["Grower × 5"]
    assert [link.label for link in view.returns] == ["to all later layers"]
    inset = picture(Growing, layout="insets").view
    joins = [each for each in inset.boxes if each.title == "Concat" and each.frame]
    fans = [sum(link.target == each.id for link in inset.links) for each in joins]
    assert fans == [2, 3, 4] and not inset.returns


def test_a_warning_in_the_last_copy_splits_the_repeat_only_in_the_detailed_style():
    view = picture(Summed).view
    assert titles(view.frames) == ["Skipping × 6"] and box(view, "Sum over the 6 blocks").frame is None
    assert box(view, "To the next block").frame and not view.returns
    assert not any(each.messages for each in view.boxes)
    assert "warning" not in [key.meaning for key in picture(Summed, legend=True).view.legend]
    assert not view.messages and not any(link.warned for link in view.links)
    assert [each.id for each in picture(Summed, style="detailed").view.boxes if each.severity == "warning"]
    assert "blocks.5" in [frame.id for frame in picture(Summed, style="detailed").view.frames]
    assert not picture(Summed, style="detailed", depth=0).view.frames


def test_shifts_scales_and_gates_are_named_on_their_signs():
    view = picture(Gated).view
    signs = [(each.title, each.aside) for each in view.boxes if each.shape == "sign"]
    assert signs == [("×", "gate"), ("+", "")] and "Scale, shift" in [box.title for box in view.boxes]
    reached = {link.target for link in view.links if link.source == box(view, "Split").id and not link.label}
    assert reached == {each.id for each in view.boxes if each.aside == "gate" or each.title == "Scale, shift"}


def test_a_split_and_a_shuffle_are_shown_with_their_names():
    view = picture(Coder).view
    assert titles(view.boxes) == [
        "Input",
        "1×1 conv",
        "Latent distribution",
        "Channel shuffle",
        "1×1 conv",
        "Output",
    ]
    assert box(view, "Latent").aside.startswith("mean and log-variance") and "mean" in [
        k.label for k in view.links
    ]


def test_two_values_that_feed_every_block_are_one_line_in_a_figure():
    view = picture(Conditioned, depth=0).view
    assert titles(view.boxes)[:2] == ["Input", "Time, text"]
    assert sum(link.source == "time" for link in view.links) == 4
    assert view.boxes[1].nodes == ("time", "text")


def test_two_values_that_feed_every_block_are_tags_in_detail():
    view = picture(Conditioned, depth=0, style="detailed").view
    assert [each.tag for each in view.boxes[1:4]] == [
        "goes to the blocks\nmarked + time",
        "goes to the blocks\nmarked + text",
        "+ time  + text",
    ]
    assert not {"time", "text"}.intersection(link.source for link in view.links)


def test_a_block_that_is_too_long_for_a_row_becomes_an_upright_inset():
    plain, drawn = (
        picture(Translator, direction="left-right", width=500, layout=each) for each in ("column", "auto")
    )
    assert tears_a_block(plain.view, plain.options) and not tears_a_block(drawn.view, drawn.options)
    layout = lay_out(drawn.view, drawn.options)
    inside = [route for link, route in layout.routes.items() if link.source.endswith("(inset) 0")]
    assert inside and all(route[0][1] < route[-1][1] for route in inside)


def test_each_statement_of_a_line_names_its_own_output(tmp_path):
    (path := tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n"
        "        policy = x.softmax(1); value = x.sum(1); low, high = x.amin(1), x.amax(1)\n"
        "        return policy, value, low, high\n"
    )
    net = runpy.run_path(str(path))["Net"]()
    view = Picture(report_of(net, {"x": ROW}), Options(style="compact")).view
    assert [each.title for each in view.boxes if each.output] == ["Policy", "Value", "Low", "High"]


def test_gates_inside_each_other_in_a_repeated_block_are_no_u():
    layers = [{"op": "dense", "units": 8, "name": name} for name in "abcd"]
    layers += (
        {"op": "concatenate", "axis": 1, "inputs": [a, b], "name": f"{b}2"}
        for a, b in ("dc", ("c2", "b"), ("b2", "a"))
    )
    block = {"inputs": ["x"], "layers": [*layers, {"op": "dense", "units": 8}]}
    model = {"inputs": {"x": ROW}, "blocks": {"block": block}, "layers": [{"op": "block", "repeat": 3}]}
    drawn = Picture(report_of_text(json.dumps(model)), Options())
    layout = lay_out(drawn.view, drawn.options)
    assert drawn.view.frames and all(route[0][1] < route[-1][1] for route in layout.routes.values())


class Narrowing(nn.Module):
    def __init__(self, before, after, kernel):
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(before, 3 * before, 1), nn.Conv2d(3 * before, after, 1)
        self.each = nn.Conv2d(3 * before, 3 * before, kernel, padding="same", groups=3 * before)

    def forward(self, x):
        y = self.narrow(self.each(self.wide(x).relu()))
        return x + y if x.shape == y.shape else y


def test_kernels_that_vary_are_given_by_the_stages_and_a_shortcut_by_its_condition():
    stages = (nn.Sequential(Narrowing(a, b, k), Narrowing(b, b, k)) for a, b, k in ((8, 4, 3), (4, 6, 5)))
    report = report_of(nn.Sequential(*stages, nn.Flatten()), {"input": IMAGE["x"]})
    view = Picture(report, Options(style="compact", layout="insets")).view
    assert [each.aside for each in view.boxes[1:3]] == [
        "k = 3 · expansion 3 · 4×16×16",
        "k = 5 · expansion 3 · 6×16×16",
    ]
    assert box(view, "k×k depthwise conv") and box(view, "+").aside == "if the shapes match"


class Twice(Conditioned):
    def forward(self, x, time, text):
        return self.blocks[0](x, time, text).sum(1) + self.blocks[1](F.pad(time, (0, 1)), time, text).sum(1)


def test_two_inputs_that_would_cross_share_a_box():
    view = Picture(report_of(Twice(), INPUTS[Conditioned]), Options(style="compact", depth=0)).view
    assert "Time, text" in titles(view.boxes)
    assert len({link.target for link in view.links if link.source == "time"}) == 2


def test_equal_layers_in_a_row_are_counted():
    layers = [
        nn.Conv2d(8, 4, 3, padding=1),
        *(nn.Conv2d(4, 4, 3, padding=1) for _ in range(2)),
        nn.Conv2d(4, 4, 3),
    ]
    view = Picture(
        report_of(nn.Sequential(*layers, nn.Tanh(), nn.Flatten()), {"input": IMAGE["x"]}),
        Options(style="compact"),
    ).view
    assert titles(view.boxes)[1:3] == ["3×3 conv × 3", "3×3 conv"]


def test_an_idle_parameter_is_not_said_of_the_module_that_holds_it():
    report = report_of(nn.Sequential(Spare(), nn.Tanh()), {"input": IMAGE["x"]})
    idle = [entry.node for entry in report.nodes.values() if entry.node.op.describe() == "never called"]
    assert [(node.id, node.op.kind) for node in idle] == [("0.token", "parameter")]


def test_a_model_with_no_layers_is_drawn_in_the_compact_style():
    assert Picture(report_of_text("{}"), Options(style="compact")).view.messages
