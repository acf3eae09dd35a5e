"""Every built-in layer, with seeded options, against a real run. Then the same with an input edited."""

import inspect
import json
import warnings

import pytest

from frontends.keras.configs import gives, report_on
from frontends.keras.draws import DRAWS, Dice
from frontends.keras.oracle import TRIALS, L, config_of, keras, model_of, ours, theirs
from modelviz.graphlib.frontends.keras.rules import LAYERS


def layer_class(name):
    return getattr(L, name, None) or L.GroupQueryAttention


def edited(config, dice):
    """`config` with one input of another size or rank, and without the shapes that Keras recorded."""
    config = json.loads(
        json.dumps(config), object_hook=lambda item: {k: v for k, v in item.items() if k != "build_config"}
    )
    layer = dice.choice([each for each in config["config"]["layers"] if each["class_name"] == "InputLayer"])
    shape = layer["config"]["batch_shape"]
    if dice.random() < 0.75:
        shape[dice.randrange(1, len(shape))] = dice.choice([1, 2, 3, 5, 7])
    else:
        shape[1:2] = dice.choice([[], [3, shape[1]]])
    return config


@pytest.mark.parametrize("name", sorted(DRAWS))
def test_a_layer_gives_what_it_gives_in_keras(name):
    dice = Dice(name)
    draw, n = DRAWS[name]
    for _ in range(TRIALS):
        model = model_of(*draw(dice, layer_class(name), n))
        config = config_of(model)
        assert ours(config) == theirs(model), json.dumps(config["config"]["layers"][-1])


@pytest.mark.parametrize(
    "name", sorted(DRAWS.keys() - {"CategoryEncoding"})
)  # at rank 3 it runs, but wrongly
def test_what_keras_runs_after_an_edit_is_no_error(name):
    dice = Dice(f"edit {name}")
    draw, n = DRAWS[name]
    for _ in range(TRIALS // 2):
        config = edited(config_of(model_of(*draw(dice, layer_class(name), n))), dice)
        got = ours(config)
        if "?" in str(got):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                want = theirs(keras.models.model_from_json(json.dumps(config)))
        except Exception:
            continue
        empty = any("0" in output[output.index("[") :].strip("[]").split(", ") for output in want[0])
        assert got == ("refused" if empty else want), json.dumps(
            [each["config"] for each in config["config"]["layers"]]
        )


AUGMENTATIONS = sorted(name for name, reading in LAYERS.items() if reading.rule.__name__ == "augmentation")


@pytest.mark.parametrize("name", sorted(set(AUGMENTATIONS) - {"MaxNumBoundingBoxes", "Equalization"}))
def test_an_augmentation_keeps_the_shape(name):
    parameters = inspect.signature(getattr(L, name)).parameters.values()
    needed = {
        p.name: 4 if "Poster" in name else 0.2
        for p in parameters
        if p.default is p.empty and p.name != "kwargs"
    }
    model = model_of(getattr(L, name)(**needed), (16, 16, 3))
    assert ours(model) == theirs(model)


def test_every_built_in_layer_has_a_rule():
    classes = {cls.__name__ for cls in vars(L).values() if inspect.isclass(cls) and issubclass(cls, L.Layer)}
    wrap_foreign_code = {"FlaxLayer", "JaxLayer", "Lambda", "TFSMLayer", "TorchModuleWrapper", "Wrapper"}
    assert classes - set(LAYERS) == {"InputLayer", *wrap_foreign_code}


@pytest.mark.parametrize(
    ("kind", "options", "template", "want"),
    [  # These run only on TensorFlow, so the results are those of their compute_output_shape.
        (
            "TextVectorization",
            {"split": "whitespace", "output_sequence_length": 20},
            "string[8, 1]",
            "i64[8, 20]",
        ),
        ("TextVectorization", {"split": "whitespace"}, "string[8]", "i64[8, ?]"),
        (
            "TextVectorization",
            {"split": "whitespace", "output_mode": "tf_idf", "vocabulary_size": 50},
            "string[8, 1]",
            "f32[8, 50]",
        ),
        ("StringLookup", {"vocabulary_size": 5}, "string[8, 3]", "i64[8, 3]"),
        ("StringLookup", {"invert": True}, "i64[8, 3]", "string[8, 3]"),
        ("IntegerLookup", {"output_mode": "one_hot", "vocabulary_size": 5}, "i64[8, 1]", "f32[8, 5]"),
        (
            "IntegerLookup",
            {"output_mode": "count", "max_tokens": 9, "pad_to_max_tokens": True},
            "i64[8, 3]",
            "f32[8, 9]",
        ),
        ("Hashing", {"num_bins": 4, "dtype": "int64"}, "string[8, 1]", "i64[8, 1]"),
    ],
)
def test_a_lookup(kind, options, template, want):
    layers = [{"class_name": kind, "module": "keras.layers", "config": {"name": "y", **options}}]
    assert gives(report_on({"class_name": "Sequential", "config": {"layers": layers}}, y_input=template)) == [
        want
    ]
