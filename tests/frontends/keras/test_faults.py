"""Each fault is reported once, on its layer, in Keras's words."""

import pytest

from frontends.keras.configs import errors, functional, gives, layer, report_on, sequential, source, tensor


def conv(name, *calls, **options):
    return layer(
        "Conv2D", name, *calls, **{"filters": 4, "kernel_size": [3, 3], "padding": "same", **options}
    )


def dense(name, *calls, units=3):
    return layer("Dense", name, *calls, units=units)


IMAGE = source("x", 8, 8, 3)
INNER = (source("in", 5), dense("d", "in"))

FAULTS = {
    "the same filters": (
        "broadcast",
        IMAGE,
        conv("a", "x"),
        conv("b", "a", filters=5),
        layer("Add", "y", ["a", "b"]),
    ),
    "the same strides": (
        "broadcast",
        source("x", 8, 8, 4),
        conv("a", "x", strides=2),
        layer("Add", "y", ["x", "a"]),
    ),
    "return_sequences=True on a": (
        "rank",
        source("x", 5, 3),
        layer("LSTM", "a", "x", units=4),
        layer("GRU", "y", "a", units=4),
    ),
    "f32[batch, 8, 8, 1]": ("rank", source("x", 8, 8), conv("y", "x")),
    "window of 9": ("window", IMAGE, conv("y", "x", kernel_size=9, padding="valid")),
    "groups is 2": ("not-divisible", IMAGE, conv("y", "x", groups=2)),
    "can't reshape": ("reshape", IMAGE, layer("Reshape", "y", "x", target_shape=[5, 5])),
    "leaves nothing": ("empty-output", IMAGE, layer("Cropping2D", "y", "x", cropping=4)),
    "needs a fixed size": (
        "size-mismatch",
        source("x", None, 3),
        layer("Flatten", "a", "x"),
        dense("y", "a"),
    ),
    "TextVectorization": ("dtype", source("x", 1, dtype="string"), dense("y", "x")),
    "units must be": ("bad-option", IMAGE, dense("y", "x", units=-1)),
    "has no units": ("missing-option", IMAGE, layer("Dense", "y", "x")),
    "takes one tensor": ("input-count", IMAGE, dense("y", ["x", "x"])),
    "did you mean 'first'": ("unknown-reference", IMAGE, dense("first", "x"), dense("y", "frist")),
    "has no call 3": ("unknown-reference", IMAGE, dense("y", tensor("x", 3))),
    "needs this layer's output": ("cycle", IMAGE, dense("y", "y")),
    "initial_state must be": (
        "size-mismatch",
        source("x", 5, 3),
        source("h", 7),
        layer("GRU", "y", ["x", "h"], units=4),
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_reported_once(words):
    code, *layers = FAULTS[words]
    report = report_on(functional(*layers, layer("Flatten", "flat", "y"), dense("head", "flat")))
    assert errors(report) == [("y", code)]
    assert words in f"{report.diagnostics[0].message} {report.diagnostics[0].help}"
    assert (report.unchecked, len(report.diagnostics)) == ([], 1)


def test_a_shared_layer_must_get_one_width():
    report = report_on(functional(source("a", 4), source("b", 5), dense("y", "a", "b")))
    assert errors(report) == [("y#2", "shared-shape")]


def test_a_nested_model_must_get_its_shape():
    report = report_on(functional(source("x", 4), functional(*INNER, name="inner", calls=["x"])))
    assert (errors(report), gives(report)) == ([("inner/in", "size-mismatch")], ["f32[batch, 3]"])


def test_a_nested_model_must_get_its_inputs():
    report = report_on(functional(source("x", 5), functional(*INNER, name="inner", calls=[["x", "x"]])))
    assert errors(report) == [("inner/in", "input-count")]


def test_a_nested_model_starts_from_its_own_shape_after_an_unchecked_layer():
    inner = functional(*INNER, name="inner", calls=["mine"])
    report = report_on(functional(source("x", 4), layer("Mine", "mine", "x"), inner))
    assert (errors(report), gives(report), report.parameters) == ([], ["f32[?, 3]"], 18)


def test_other_inputs_must_fit_the_weights():
    flat = sequential(IMAGE, conv("c"), layer("Flatten", "f"), dense("y"))
    pooled = sequential(IMAGE, conv("c"), layer("GlobalMaxPooling2D", "f"), dense("y"))
    report = report_on(flat, x="f32[1, 16, 16, 3]")
    assert (errors(report), report.parameters) == ([("y", "size-mismatch")], report_on(flat).parameters)
    assert "built as [256, 3]" in report.diagnostics[0].message
    assert gives(report_on(pooled, x="f32[1, 16, 16, 3]")) == ["f32[1, 3]"]
    assert errors(report_on(pooled, x="f32[1, 16, 16, 1]")) == [("c", "size-mismatch")]


def test_a_skip_of_free_size_gets_its_condition():
    down, up = layer("MaxPooling2D", "down", "x", pool_size=4), layer("UpSampling2D", "up", "down", size=4)
    report = report_on(
        functional(source("x", None, None, 3), down, up, layer("Concatenate", "y", ["x", "up"]))
    )
    assert [each.message for each in report.diagnostics] == ["height and width must be multiples of 4"]
    assert report.ok


def test_the_free_sizes_of_two_inputs_are_unified():
    report = report_on(functional(source("a", None, 3), source("b", None, 3), layer("Add", "y", ["a", "b"])))
    assert (report.diagnostics, gives(report)) == ([], ["f32[batch, a_length, 3]"])


def test_names_make_blocks_and_keep_their_ids():
    layers, before = [IMAGE], "x"
    for block in "stage1_block1", "stage1_block2":
        add = f"add_{len(layers)}"
        layers += [conv(f"{block}_a", before), conv(f"{block}_b", f"{block}_a", filters=3)]
        layers.append(layer("Add", add, [before, f"{block}_b"]))
        before = add
    model = report_on(functional(*layers, dense("head", before))).model
    assert [(group.name, group.parent) for group in model.groups.values()] == [
        ("stage1", None),
        ("stage1_block1", "stage1_*"),
        ("stage1_block2", "stage1_*"),
    ]
    assert [node.id for node in model.nodes if node.group == "stage1_block2_*"] == [
        "stage1_block2_a",
        "stage1_block2_b",
        "add_4",
    ]
