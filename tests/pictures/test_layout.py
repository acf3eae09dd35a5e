"""The geometry of pictures: nothing overlaps, and no link runs backwards or through a box or a word."""

import random
from itertools import combinations

import pytest

from modelviz.render.picture.fold.folding import fold
from modelviz.render.picture.layout.column.rows import Rows
from modelviz.render.picture.layout.piece import Rect
from modelviz.render.picture.layout.placing import lay_out, plain_layout
from modelviz.render.picture.view import DIRECTIONS, Options, frames_around
from support import SAMPLES, report_of, report_of_text

MODELS = sorted(SAMPLES.rglob("*.yaml"))


def overlap(a, b):
    return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom


def holds(a, b):
    return a.left <= b.left and a.top <= b.top and b.right <= a.right and b.bottom <= a.bottom


def flaws(view, direction):
    layout = lay_out(view, Options(direction=direction))
    around = frames_around(view)
    boxes = {id: rect for id, rect in layout.boxes.items() if rect.left < rect.right}
    solid = {**boxes, **{("heading", id): rect for id, rect in layout.headings.items()}, **layout.labels}
    for (a, first), (b, second) in combinations(solid.items(), 2):
        if overlap(first, second):
            yield f"{a} overlaps {b}"
    for id, rect in [*solid.items(), *layout.frames.items()]:
        if not holds(Rect(0, 0, layout.width, layout.height), rect):
            yield f"{id} is off the page"
    for frame, outline in layout.frames.items():
        if not holds(outline, layout.headings[frame]):
            yield f"the heading of {frame} sticks out"
        for id, rect in boxes.items():
            if not holds(outline, rect) if frame in around[id] else overlap(outline, rect):
                yield f"{id} is on the wrong side of {frame}"
    for (a, first), (b, second) in combinations(layout.frames.items(), 2):
        if overlap(first, second) and not any(a in path and b in path for path in around.values()):
            yield f"frame {a} overlaps {b}"
    for link, route in layout.routes.items():
        for point, end in (route[0], link.source), (route[-1], link.target):
            if not holds(layout.boxes[end], Rect(*point, *point)):
                yield f"{link} misses {end}"
        for a, b in zip(route, route[1:]):
            if a[0] != b[0] and a[1] != b[1]:
                yield f"{link} runs aslant"
            segment = Rect(*map(min, a, b), *map(max, a, b))
            yield from (
                f"{link} crosses {id}" for id, rect in solid.items() if overlap(segment, rect.inset(0.5))
            )


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_samples_have_no_flaw_and_a_straight_main_path(path, direction):
    report = report_of(path)
    for options in Options(), Options(depth=9):
        view = fold(report, options)
        assert list(flaws(view, direction)) == []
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


@pytest.mark.parametrize("seed", range(30))
def test_random_models_have_no_flaw(seed):
    view = fold(report_of_text(random_model(seed)), Options(depth=seed % 4))
    assert list(flaws(view, DIRECTIONS[seed % 3 == 0])) == []


@pytest.mark.parametrize(
    ("name", "height"), [("gpt2", 1400), ("llama-7b", 1400), ("vit", 1500), ("resnet50", 2000)]
)
def test_large_samples_fit_a_page_with_a_repeated_block_open(name, height):
    view = fold(report_of(SAMPLES / f"{name}.yaml"), Options())
    layout = lay_out(view, Options())
    assert layout.width <= 900 and layout.height <= height
    assert any(frame.copies > 1 for frame in view.frames)
