"""What a picture shows, and what it folds away."""

import json

import pytest

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.model import Group, Model, Node, Output, Ref
from modelviz.graphlib.ops import Add, Dense, Relu, Reshape, Tanh
from modelviz.graphlib.shapes.tensor import tensor
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.fold.folding import fold
from modelviz.render.picture.view import Options
from support import SAMPLES, report_of, report_of_text

RESIDUAL = {
    "inputs": ["x"],
    "layers": [{"op": "dense", "units": 8}, {"name": "y", "op": "relu"}, {"op": "add", "inputs": ["x", "y"]}],
}


def checked(layers, blocks=None, inputs="f32[4, 8]"):
    model = {"inputs": {"x": inputs}, "blocks": {"residual": RESIDUAL, **(blocks or {})}, "layers": layers}
    return report_of_text(json.dumps(model))


def view_of(layers, blocks=None, inputs="f32[4, 8]", **options):
    return fold(checked(layers, blocks, inputs), Options(**options))


def titles(things):
    return [thing.title for thing in things if thing.title]


def ends(view):
    return {(link.source, link.target) for link in view.links}


def imported(*rows, groups=()):
    """A report as an importer gives it, from rows of (id, op, sources, group, plumbing)."""
    nodes = [Node("x", Source(tensor("f32", [4, 8])))]
    for id, op, sources, group, plumbing in rows:
        nodes.append(Node(id, op, tuple(map(Ref, sources)), group, plumbing=plumbing))
    known = {id: Group(id, id.rpartition("/")[2], "Module", id.rpartition("/")[0] or None) for id in groups}
    return infer(Model("net", nodes, [Output(Ref(nodes[-1].id))], known, dialect=Dialect(is_native=False)))


def test_a_repeat_is_drawn_once_with_its_residual_edges_inside_the_frame():
    view = fold(report_of(SAMPLES / "gpt2.yaml"), Options())
    assert (view.frames[0].title, view.frames[0].detail) == ("decoder × 12", "7.09M params each")
    (fork,) = (box for box in view.boxes if box.shape == "fork")
    assert fork.frame == "decoder"
    residuals = {(fork.id, "decoder/0/attended"), ("decoder/0/attended", "decoder/0/add_0")}
    assert residuals | {("decoder/0/add_0", "final_norm")} <= ends(view)


def test_depth_counts_open_levels():
    report = report_of(SAMPLES / "gpt2.yaml")
    frames = [titles(fold(report, Options(depth=depth)).frames) for depth in (0, 1, 2, 50)]
    assert frames == [[], ["decoder × 12"], ["decoder × 12", "mlp"], ["decoder × 12", "mlp"]]


def test_unfold_draws_every_node():
    report = report_of(SAMPLES / "resnet50.yaml")
    boxes = fold(report, Options(unfold=True)).boxes
    assert [box.nodes for box in boxes if box.shape != "fork"] == [(id,) for id in report.nodes]


@pytest.mark.parametrize(
    ("focus", "frames"),
    [
        ("stage3/entry", ["stage3", "entry"]),
        ("stage2/body/1", ["stage2", "body/1"]),
        ("projection", ["stage1", "entry"]),
    ],
)
def test_focus_opens_one_block(focus, frames):
    assert titles(fold(report_of(SAMPLES / "resnet50.yaml"), Options(focus=(focus,))).frames) == frames


def test_an_unknown_focus_gets_a_suggestion():
    with pytest.raises(ModelvizError, match="no block 'decodr'.*did you mean 'decoder'"):
        fold(report_of(SAMPLES / "gpt2.yaml"), Options(focus=("decodr",)))


def test_identical_blocks_fold_without_repeat():
    view = view_of([{"name": f"block{index}", "op": "residual"} for index in range(1, 6)])
    assert titles(view.frames) == ["block1–5 × 5"]


def test_blocks_that_differ_in_an_option_or_in_wiring_stay_apart():
    wider = {**RESIDUAL, "layers": [{"op": "dense", "units": 8, "use_bias": False}, *RESIDUAL["layers"][1:]]}
    rewired = {**RESIDUAL, "layers": [*RESIDUAL["layers"][:2], {"op": "add", "inputs": ["dense_0", "y"]}]}
    for other in wider, rewired:
        assert [frame.copies for frame in view_of(["residual", "other"], {"other": other}).frames] == [1, 1]


def test_a_run_ends_at_a_copy_that_a_later_layer_taps():
    layers = [{"name": f"b{index}", "op": "residual"} for index in range(5)]
    view = view_of([*layers, {"op": "add", "inputs": ["b2", "b4"]}], depth=0)
    assert titles(view.boxes) == ["x", "b0–2 × 3", "b3–4 × 2", "add"]


def test_blocks_are_found_in_a_long_flat_list():
    layers, last = [], "x"
    for index in range(10):
        layers += [
            {"name": f"b{index}_dense", "op": "dense", "units": 8},
            {"name": f"b{index}_norm", "op": "layer_norm"},
            {"name": f"b{index}_add", "op": "add", "inputs": [last, f"b{index}_norm"]},
            {"name": (last := f"b{index}_out"), "op": "relu"},
        ]
    view = view_of(layers)
    assert titles(view.frames) == ["b0–9 × 10"]
    assert titles(view.boxes) == ["x", "b0_dense", "b0_norm", "+", "b0_out"]


def test_a_short_list_keeps_every_layer():
    assert len(view_of([{"op": "dense", "units": 8}, "layer_norm", "relu"] * 4).boxes) == 13


def test_conv_norm_and_activation_merge_in_a_large_picture():
    stem = fold(report_of(SAMPLES / "resnet50.yaml"), Options()).boxes[1]
    assert stem.nodes == ("stem", "batch_norm_0", "relu_0")
    assert stem.details[1:] == ("→ batch_norm → relu", "9,536 params")


SHRINK = {"shrink": {"inputs": ["x"], "layers": [{"op": "conv", "filters": 4, "kernel_size": 3}, "relu"]}}


def test_a_fault_in_one_copy_of_a_repeat_is_shown_even_at_depth_0():
    view = view_of([{"name": "body", "op": "shrink", "repeat": 9}], SHRINK, "f32[1, 8, 8, 4]", depth=0)
    assert titles(view.frames) == ["body/3"]
    assert [box.id for box in view.boxes if box.severity == "error"] == ["body/3/conv_0"]
    assert titles(box for box in view.boxes if box.shape == "block") == [
        "body/0–1 × 2",
        "body/2",
        "body/4–8 × 5",
    ]


def test_a_repeat_that_changes_the_shape_says_what_the_last_copy_gives():
    layers = [{"name": "body", "op": "shrink", "repeat": 3}]
    assert (
        view_of(layers, SHRINK, "f32[1, 8, 8, 4]", depth=1).frames[0].detail
        == "shrink · 148 params each · the last gives f32[1, 2, 2, 4]"
    )
    assert view_of(layers, SHRINK, "f32[1, 8, 8, 4]", depth=0).boxes[1].templates == ("f32[1, 2, 2, 4]",)


def test_an_opaque_block_is_one_box_that_carries_the_faults_inside_it():
    blocks = {"shrink": {**SHRINK["shrink"], "opaque": True}}
    view = view_of([{"name": "s", "op": "shrink"}], blocks, "f32[1, 2, 2, 4]", unfold=True)
    assert not view.frames
    assert view.boxes[1].severity == "error" and view.boxes[1].messages[0].text.startswith("s/conv_0: ")


def test_the_cause_and_the_way_from_it_are_marked():
    view = view_of(["flatten", {"op": "embedding", "vocab_size": 9, "embedding_size": 2}, "relu"])
    assert [box.cause for box in view.boxes] == ["f32 comes from here", None, None, None]
    assert [link.faulty for link in view.links] == [True, True, False]


def test_links_name_their_output_and_know_where_no_gradient_flows():
    links = fold(report_of(SAMPLES / "broken/top-k.yaml"), Options()).links
    assert [(link.label, link.gradient) for link in links] == [("", True)] * 3 + [("indices", False)]


def test_plumbing_is_bridged_unless_it_is_asked_for_or_at_fault():
    def report(shape):
        return imported(
            ("a", Dense(8), ["x"], None, False),
            ("view", Reshape(shape), ["a"], None, True),
            ("b", Relu(), ["view"], None, False),
        )

    assert ends(fold(report([32]), Options())) == {("x", "a"), ("a", "b")}
    assert ("view", "b") in ends(fold(report([32]), Options(plumbing=True)))
    assert ("view", "b") in ends(fold(report([33]), Options()))


def test_imported_siblings_fold_and_wrappers_cost_no_frame():
    rows, groups, last = [], ["net", "net/h"], "x"
    for index in range(4):
        block = f"net/h/{index}"
        groups += [block, f"{block}/fc"]
        rows += [
            (f"{block}/fc/linear", Dense(8), [last], f"{block}/fc", False),
            (f"{block}/add", Add(), [last, f"{block}/fc/linear"], block, False),
        ]
        last = f"{block}/add"
    view = fold(imported(*rows, ("net/act", Tanh(), [last], "net", False), groups=groups), Options())
    assert titles(view.frames) == ["h × 4"]
    assert titles(view.boxes) == ["x", "fc", "+", "act"]


def test_a_group_is_gathered_if_it_can_be_and_split_if_values_leave_it_and_return():
    def frames(source):
        rows = [
            ("g/a", "x", "g"),
            ("g/b", "g/a", "g"),
            ("m", "g/b", None),
            ("g/c", source, "g"),
            ("g/d", "g/c", "g"),
        ]
        rows += [("n", "m", None), ("o", "n", None)]
        ops = [Relu(), Tanh(), Relu(), Dense(8), Tanh(), Relu(), Relu()]
        report = imported(
            *[(id, op, [fed], group, False) for (id, fed, group), op in zip(rows, ops)], groups=["g"]
        )
        return titles(fold(report, Options(depth=1)).frames)

    assert (frames("g/b"), frames("m")) == (["g"], ["g", "g"])


def distinct(count):
    return [{"op": "dense", "units": 8 + index} for index in range(count)]


def test_a_thousand_distinct_layers_are_not_folded():
    view = view_of(distinct(1000))
    assert len(view.boxes) == 1001 and view.notice is None


@pytest.mark.parametrize(
    ("format", "count", "limit"),
    [("svg", 6000, "5,000"), ("mermaid", 600, "500 edges"), ("png", 600, "32,000")],
)
def test_past_a_limit_it_folds_further_and_says_so_and_keeps_the_fault(format, count, limit):
    layers = distinct(count)
    layers[301] = {"name": "bad", "op": "reshape", "shape": [5]}
    view = Picture(checked(layers), Options(format)).view
    assert limit in view.notice and view.messages[-1].text == view.notice
    assert sorted(id for box in view.boxes for id in box.nodes) == sorted(checked(layers).nodes)
    assert ("bad",) in [box.nodes for box in view.boxes if box.severity == "error"]


def test_more_faults_than_fit_are_listed_on_closed_boxes():
    layers = [{"op": "relu", "inputs": "x", f"option{index}": 1} for index in range(600)]
    view = Picture(checked(layers), Options("mermaid")).view
    assert len(view.links) < 500 and all(box.severity == "error" for box in view.boxes[1:])


def test_a_mask_computed_inside_the_first_block_does_not_keep_it_from_folding():
    rows, groups, last = [], [], "x"
    for index in range(3):
        groups.append(block := f"b{index}")
        rows.append((f"{block}/fc", Dense(8), [last], block, False))
        rows += [("mask", Tanh(), ["x"], None, False)] * (index == 0)
        rows.append((last := f"{block}/add", Add(), [f"{block}/fc", "mask"], block, False))
    view = fold(imported(*rows, groups=groups), Options())
    assert titles(view.frames) == ["b0–2 × 3"] and ("mask", "b0/add") in ends(view)


def test_a_norm_that_an_exporter_spelt_out_opens_only_on_request():
    rows = [("norm/a", Tanh(), ["x"], "norm", False), ("norm/b", Add(), ["x", "norm/a"], "norm", False)]
    report = imported(*rows, ("fc", Dense(8), ["norm/b"], None, False), groups=["norm"])
    assert [box.family for box in fold(report, Options()).boxes] == ["input", "norm", "weights"]
    assert titles(fold(report, Options(depth=1)).frames) == ["norm"]


def test_identical_blocks_side_by_side_fold_if_they_meet():
    heads = [{"name": f"head{index}", "op": "residual", "inputs": "x"} for index in range(4)]
    joined = {"op": "concatenate", "axis": 1, "inputs": [head["name"] for head in heads]}
    assert titles(view_of([*heads, joined]).frames) == ["head0–3 × 4"]
    assert len(view_of([*heads, {**joined, "inputs": ["head0", "head1"]}], depth=1).frames) == 4
