"""The picture of a diff."""

import json
import random
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

import pytest

from modelviz.graphlib.analysis.diff.changes import compare
from modelviz.graphlib.analysis.diff.rows import rows_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.render.picture.draw import draw_view
from modelviz.render.picture.fold.diff import diff_view
from modelviz.render.picture.view import Options
from support import SAMPLES, cli, report_of_text

GPT2 = (SAMPLES / "gpt2.yaml").read_text(encoding="utf-8")
DEEPER = GPT2.replace("depth: 12", "depth: 24").replace("      - gelu\n", "      - gelu\n      - dropout\n")


def view(old, new):
    return diff_view(compare(report_of_text(old), report_of_text(new)))


def marked(view):
    return [(box.change, box.title) for box in view.boxes if box.change]


def chain(layers):
    return json.dumps({"inputs": {"x": "f32[4, 8]"}, "layers": layers})


def test_a_change_in_a_repeat_is_drawn_once():
    shown = view(GPT2, DEEPER)
    assert marked(shown) == [("added", "+ dropout_0"), ("added", "+ decoder × 12")]
    assert [frame.title for frame in shown.frames] == ["decoder × 12", "mlp"]
    assert marked(view(DEEPER, GPT2)) == [("removed", "- dropout_0"), ("removed", "- decoder × 12")]


def test_a_removed_layer_is_drawn_where_it_was_and_the_rest_is_folded():
    shown = view(chain(["relu"] * 500 + ["tanh", "relu"]), chain(["relu"] * 501))
    titles = {box.id: box.title for box in shown.boxes}
    assert [(titles[link.source], titles[link.target], link.change) for link in shown.links] == [
        ("x", "499 layers", None),
        ("499 layers", "relu_499", None),
        ("relu_499", "- tanh_0", "removed"),
        ("relu_499", "relu_500", "added"),
        ("- tanh_0", "relu_500", "removed"),
    ]


def test_too_many_changes_are_refused():
    with pytest.raises(ModelvizError, match="more than 400 boxes"):
        view(chain(["relu"] * 300), chain(["tanh"] * 300))


@pytest.mark.parametrize(
    ("name", "start"), [("d.png", b"\x89PNG"), ("d.dot", b"digraph"), ("d.mmd", b"flowchart")]
)
def test_the_format_follows_the_extension(name, start, write):
    assert cli("diff", write("a.yaml", GPT2), write("b.yaml", DEEPER), "-o", name).exit_code == 0
    assert start in Path(name).read_bytes()[:2000]


def test_a_name_stays_text(write):
    name = "</text><script>&\n"
    old, new = (
        write("a.json", chain(["relu"])),
        write("b.json", chain(["relu", {"op": "tanh", "name": name}])),
    )
    picture = ElementTree.fromstring(cli("diff", old, new, "--format", "svg").stdout_bytes)
    assert "+ </text><script>&\\n" in picture.itertext()


def random_model(chance, edits):
    """`chance` makes a model of nested blocks and skips, and `edits` strays from it now and then."""

    def body(blocks):
        layers, names = [], ["x"]
        for number in range(chance.randint(1, 7)):
            draws = chance.random(), chance.random()
            for pick in [random.Random(draws[0]), edits][: edits.choices([0, 1, 2], [1, 12, 1])[0]]:
                layer = {"op": pick.choice(["relu", "dense", "add", *blocks])}
                layer |= {"units": 8, "use_bias": edits.random() < 0.9} if layer["op"] == "dense" else {}
                layer |= {"inputs": pick.choices(names, k=2)} if layer["op"] == "add" else {}
                layer |= {"repeat": edits.choice([0, 2, 2, 2, 3])} if pick.random() < 0.25 else {}
                if draws[1] < 0.5 and edits.random() < 0.9 and f"n{number}" not in names:
                    names.append(layer.setdefault("name", f"n{number}"))
                layers.append(layer)
        return layers or ["relu"]

    blocks = {name: {"inputs": ["x"], "layers": body(inner)} for name, inner in (("a", ""), ("b", "a"))}
    return json.dumps({"inputs": {"x": "f32[4, 8]"}, "blocks": blocks, "layers": body("ab")})


def test_any_two_models_give_rows_that_add_up_and_a_sound_picture():
    for seed in range(200):
        old, new = (
            report_of_text(random_model(random.Random(seed), random.Random(f"{seed}{s}"))) for s in "ab"
        )
        diff = compare(old, new)
        assert all(layer.twin.twin is layer for layer in diff.new.layers.values() if layer.twin)
        gains = [row.parameters[1] - row.parameters[0] for row in rows_of(diff)]
        assert sum(gains) == new.parameters - old.parameters
        shown = diff_view(diff)
        order = {box.id: index for index, box in enumerate(shown.boxes)}
        assert all(order[link.source] < order[link.target] for link in shown.links)
        innermost = {frame.id for frame in shown.frames} - {frame.parent for frame in shown.frames}
        runs = [frame for frame, _ in groupby(box.frame for box in shown.boxes)]
        assert all(runs.count(frame) == 1 for frame in innermost)
        assert {change.status for change in diff.changes} - {"changed"} <= {box.change for box in shown.boxes}
        if seed < 10:
            assert draw_view(shown, Options()).count(b'class="node') >= len(marked(shown))
