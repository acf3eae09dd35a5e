"""Whole models from live Keras: nesting, sharing, files, custom layers, and blocks in pictures."""

import json
import subprocess
import sys
import warnings

import pytest

from frontends.keras.configs import errors, gives, report_on
from frontends.keras.oracle import L, config_of, counts, keras, model_of, ops, ours, theirs
from support import cli, need_module, report_of


def tangled():
    """A frozen model that is called twice, a layer that feeds itself, maps in and out, masks and functions."""
    pair = {"z": keras.Input((6,), name="wide"), "a": keras.Input((2,), name="narrow")}
    inner = keras.Model(pair, {"p": L.Dense(2)(pair["z"]), "b": L.Dense(6)(pair["a"])}, name="inner")
    inner.trainable = False
    stack = keras.Sequential([keras.Input((6,)), L.Dense(6), L.BatchNormalization()], name="stack")
    twice = L.Dense(6, name="twice")

    def call(ids):
        x = twice(twice(L.LSTM(6)(L.Embedding(9, 4, mask_zero=True)(ids))))
        first = inner({"z": stack(x), "a": x[:, :2]})
        second = inner({"z": first["b"], "a": first["p"]})
        return second["p"], stack(L.Add()([second["b"], x]) + 1)

    return model_of(call, ("int32", None))


def test_a_tangled_model():
    model = tangled()
    assert ours(model) == theirs(model)
    report = report_on(config_of(model))
    assert {"twice", "twice#2", "inner/wide", "inner#2/narrow"} <= set(report.nodes)
    assert {"inner", "inner#2", "stack", "stack#2"} <= set(report.model.groups)
    assert report.nodes["inner/narrow"].edges[0].source.startswith("get_item")


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".json"])
def test_a_saved_file_is_read_without_keras(tmp_path, suffix):
    need_module("h5py")
    model, path = tangled(), tmp_path / f"model{suffix}"
    with warnings.catch_warnings(action="ignore"):
        path.write_text(model.to_json()) if suffix == ".json" else model.save(path)
    program = (
        "import sys, modelviz; report = modelviz.check(sys.argv[1]);"
        "print(report.ok, report.parameters, {'keras', 'torch', 'tensorflow'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert run.stdout == f"True {counts(model)[0]} set()\n", run.stderr
    assert gives(report_of(path)) == ["f32[batch, 2]", "f32[batch, 6]"]


def test_the_functions_that_carry_masks():
    def call(a, b, steps):
        x, y = (L.Embedding(9, 4, mask_zero=True)(ids) for ids in (a, b))
        x = L.MultiHeadAttention(2, 3)(L.Add()([x, y]), L.Masking()(steps), use_causal_mask=True)
        x = L.Concatenate()([L.Attention()([x, y]), L.TimeDistributed(L.Dense(2))(y), L.Dense(2)(steps)])
        return L.GlobalAveragePooling1D()(x), L.Bidirectional(L.LSTM(2))(L.BatchNormalization()(x))

    for length in 5, None:
        model = model_of(call, ("int32", length), ("int32", length), (length, 3))
        assert ours(model) == theirs(model)


def test_mixed_precision():
    def call(x):
        x = L.Flatten(dtype="mixed_float16")(L.Dense(3, dtype="mixed_float16")(x) * 2)
        return x, L.Activation("softmax", dtype="float32")(x)

    model = model_of(call, (4, 5))
    assert ours(model) == theirs(model)


def test_a_quantized_kernel_does_not_train():
    model = model_of(L.Dense(3), (4,))
    model.quantize("int8")
    assert report_on(config_of(model)).parameters == counts(model)[0] == 3


def test_a_structure_that_has_no_rule_is_unchecked():
    model = model_of(lambda a, b: L.Identity(name="same")([a, b]), (4,), (5,))
    report = report_on(config_of(model))
    assert (report.diagnostics, report.unchecked) == ([], ["same"])


class Halve(L.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape=(shape[-1],))

    def call(self, x):
        return (x * self.scale)[:, ::2]


def with_custom_layers():
    def call(x):
        x = L.Lambda(lambda t: ops.concatenate([t, t], -1), name="double")(Halve(name="halve")(x))
        return L.Dense(3)(x)

    return model_of(call, (8, 5))


def test_a_custom_layer_is_unchecked_and_gives_what_keras_recorded():
    report = report_on(config_of(with_custom_layers()))
    assert report.unchecked == ["halve", "double"]
    assert (gives(report), report.parameters) == (["f32[?, 4, 3]"], 33)


def test_a_record_is_not_used_for_other_inputs():
    report = report_on(config_of(with_custom_layers()), x0="f32[batch, 16, 5]")
    assert (errors(report), gives(report)) == ([], ["f32[?, ?, 3]"])


def test_a_custom_layer_in_a_sequential():
    model = keras.Sequential([keras.Input((8, 5)), Halve(name="halve"), L.Dense(3)])
    assert str(report_on(config_of(model)).nodes["halve"].result.outputs[0]) == "f32[?, 4, 5]"


def test_a_custom_layer_that_ends_a_nested_model():
    encoder = model_of(Halve(name="halve"), (8, 5))
    report = report_on(config_of(model_of(lambda x: L.Dense(3)(keras.tree.flatten(encoder(x))[0]), (8, 5))))
    assert (gives(report), report.parameters) == (["f32[?, 4, 3]"], 18)


def test_a_live_model_counts_custom_weights_and_layers_that_models_share():
    shared = L.Dense(5)
    left, right = (keras.Sequential([keras.Input((8, 5)), shared, Halve()]) for _ in range(2))
    model = model_of(lambda x: (left(x), right(x)), (8, 5))
    assert report_of(model).parameters == counts(model)[0] == 40


class Subclassed(keras.Model):
    def call(self, x):
        return x


def test_a_subclassed_model_says_so(tmp_path):
    (tmp_path / "model.json").write_text(Subclassed().to_json())
    for target in Subclassed(), tmp_path / "model.json":
        assert "Subclassed is a subclassed model" in report_of(target).diagnostics[0].message


@pytest.mark.parametrize("name", ["MobileNetV3Small", "Xception"])
def test_an_application_layer_by_layer(name, tmp_path):
    with keras.device("meta"):
        model = getattr(keras.applications, name)(weights=None, input_shape=(97, 128, 3))
    config = config_of(model)
    report = report_on(config)
    assert (report.diagnostics, report.unchecked, report.parameters) == ([], [], counts(model)[0])
    for layer in model.operations:
        assert report.nodes[layer.name].result.outputs[0].shape[1:] == layer.output.shape[1:], layer.name
    (tmp_path / "model.json").write_text(json.dumps(config))
    picture = cli("render", tmp_path / "model.json", "--format", "dot").stdout
    assert ("× 8" if name == "Xception" else "× 2") in picture


def test_an_unzipped_folder_is_a_model(write):
    keras.Sequential([keras.Input((6,)), L.Dense(2)]).save("saved", zipped=False)
    for path in "saved", ".":
        result = cli("check", path)
        assert result.exit_code == 0 and "f32[batch, 2]" in result.output
    assert cli("summary", "saved").exit_code == 0
