"""The geometry of pictures: nothing overlaps, and no link runs backwards or through a box or a word."""

import random

import pytest
from pictures.geometry import flaws, lies

from modelviz.render.picture.fold.folding import fold
from modelviz.render.picture.layout.column.rows import Rows
from modelviz.render.picture.layout.placing import lay_out, plain_layout
from modelviz.render.picture.view import DIRECTIONS, STYLES, Options
from support import SAMPLES, report_of, report_of_text

MODELS = sorted(SAMPLES.rglob("*.yaml"))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_samples_have_no_flaw_and_a_straight_main_path(path, direction):
    report = report_of(path)
    for options in Options(), Options(depth=9):
        view = fold(report, options)
        assert list(flaws(view, lay_out(view, Options(direction=direction)))) == []
        boxes = plain_layout(view, direction == "top-down").boxes
        assert len({boxes[id].centre[direction != "top-down"] for id in Rows(view).main}) <= 1


def random_model(seed):
    """Blocks inside blocks, repeats, skips, several outputs and pieces that nothing joins."""
    chance = random.Random(seed)

    def body(names, blocks, count):
        layers = []
        for index in range(count):
            a, b = (chance.choice(names[-chance.choice([1, 2, 9]) :]) for _ in "ab")
            name = f"n{index}" + "_long" * chance.choice([0, 0, 4])
            rest = chance.choice(
                [f"op: relu, inputs: {a}", f"op: dense, units: 8, inputs: {a}", "op: param, shape: [8]"]
                + [f"op: {op}, inputs: [{a}, {b}]" for op in ("add", "add", "max", *blocks)]
                + [f"op: {block}, inputs: [{a}, {b}], repeat: 3" for block in blocks]
                + [f"op: top_k, k: 8, inputs: {a}"]
            )
            layers.append(f"{{name: {name}, {rest}}}")
            names += [f"{name}.values", f"{name}.indices"] if "top_k" in rest else [name]
        return f"[{', '.join(layers)}]"

    return f"""
        inputs: {{x: "f32[4, 8]", y: "f32[4, 8]"}}
        blocks:
          inner: {{inputs: [p, q], layers: {body(["p", "q"], [], 4)}}}
          outer: {{inputs: [p, q], layers: {body(["p", "q"], ["inner"], 5)}}}
        layers: {body(["x", "y"], ["inner", "outer"], 9)}
    """


def random_figure(seed):
    """A U of random depth, with a second input that feeds some of its levels, or is a tower."""
    chance = random.Random(seed)
    layers, skips = [], []

    def chain(source):
        for _ in range(chance.randint(1, 3)):
            op = chance.choice(["op: conv, filters: 4", "op: relu", "op: pair"])
            layers.append(f"{{name: n{len(layers)}, {op}, inputs: {source}}}")
            source = f"n{len(layers) - 1}"
        return source

    def step(rest):
        layers.append(f"{{name: n{len(layers)}, {rest}}}")
        return f"n{len(layers) - 1}"

    side, last = step(f"op: mean, axes: [1, 2], keep_axes: true, inputs: {chain('y')}"), "x"
    for _ in range(chance.randint(0, 4)):
        skips.append(chain(last))
        last = step("op: max_pool, kernel_size: 2")
    for skip in reversed(skips):
        last = step(f"op: upsample, scale_factor: 2, inputs: {chain(last)}")
        last = step(f"op: add, inputs: [{last}, {chain(skip) if chance.random() < 0.3 else skip}]")
        last = step(f"op: multiply, inputs: [{last}, {side}]") if chance.random() < 0.4 else last
    step(f"op: add, inputs: [{chain(last)}, {side}]")
    return f"""
        inputs: {{x: "f32[2, 16, 16, 4]", y: "f32[2, 16, 16, 4]"}}
        blocks: {{pair: {{layers: [{{op: conv, filters: 4}}, {{op: add, inputs: [x, conv_0]}}]}}}}
        layers: [{", ".join(layers)}]
    """


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("make", [random_model, random_figure])
def test_random_models_have_no_flaw_and_every_link_is_true(make, seed):
    report = report_of_text(make(seed))
    options = Options(direction=DIRECTIONS[seed % 3 == 0], depth=seed % 4, style=STYLES[seed % 5 < 2])
    view = fold(report, options)
    assert [*flaws(view, lay_out(view, options)), *lies(view, report, options)] == []


@pytest.mark.parametrize(
    ("name", "height"), [("gpt2", 1400), ("llama-7b", 1400), ("vit", 1500), ("resnet50", 2000)]
)
def test_large_samples_fit_a_page_with_a_repeated_block_open(name, height):
    view = fold(report_of(SAMPLES / f"{name}.yaml"), Options())
    layout = lay_out(view, Options())
    assert layout.width <= 900 and layout.height <= height
    assert any(frame.copies > 1 for frame in view.frames)
