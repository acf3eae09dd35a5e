"""What published files hold: layers as activations, shared layers, namesakes and NumPy constants."""

import pytest

from frontends.keras.oracle import L, config_of, counts, keras, model_of, numpy, ours, theirs
from support import need_module, report_of


def saved(model, folder, suffix=".keras"):
    need_module("h5py")
    model.save(folder / f"model{suffix}")
    return report_of(str(folder / f"model{suffix}"))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: L.Dense(4, activation=L.PReLU()),
        lambda: L.Dense(4, activation=L.LeakyReLU(0.1)),
        lambda: L.Conv1D(4, 2, activation=L.PReLU(shared_axes=[1])),
        lambda: L.Activation(L.PReLU()),
        lambda: L.SimpleRNN(4, activation=L.PReLU()),
    ],
)
def test_a_layer_as_an_activation_keeps_its_weights(layer):
    model = model_of(layer(), (5, 3))
    wanted = theirs(model)
    assert ours(model) == wanted


def test_an_activation_that_two_layers_share_counts_once(tmp_path):
    slope = L.PReLU()
    model = model_of(lambda x: L.Dense(4, activation=slope)(L.Dense(4, activation=slope)(x)), (4,))
    assert saved(model, tmp_path).parameters == theirs(model)[1] == 44


def nested(layer):
    x = keras.Input((4,))
    return keras.Model(x, layer(x))


def named():
    return L.Dense(4, name="head")


SHARING = {
    "inside, then outside": lambda d, x: d(nested(d)(x)),
    "outside, then inside": lambda d, x: nested(d)(d(x)),
    "in two models": lambda d, x: nested(d)(nested(d)(x)),
    "in two sequences": lambda d, x: keras.Sequential([d])(keras.Sequential([d])(x)),
    "in two models and outside": lambda d, x: d(nested(d)(nested(d)(x))),
    "only the name": lambda d, x: nested(named())(nested(d)(x)),
    "and a namesake": lambda d, x: nested(named())(d(nested(d)(x))),
}


@pytest.mark.parametrize("name", SHARING)
def test_a_layer_that_nested_models_share_counts_once(name, tmp_path):
    x = keras.Input((4,), name="x")
    model = keras.Model(x, SHARING[name](named(), x))
    assert saved(model, tmp_path).parameters == report_of(model).parameters == counts(model)[0]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("name", ["Dense", "MultiHeadAttention", "LayerNormalization", "Attention"])
def test_a_custom_class_is_not_the_built_in_of_its_name(name, suffix, tmp_path):
    members = {"call": lambda self, x: x, "get_config": lambda self: {**L.Layer.get_config(self), "units": 3}}
    model = model_of(lambda x: L.Dense(2)(type(name, (L.Layer,), members)(name="mine")(x)), (4,))
    report = saved(model, tmp_path, suffix)
    assert (report.unchecked, report.diagnostics, report.parameters) == (["mine"], [], 10)


@pytest.mark.parametrize("constant", ["float64", "int64", "float16", "uint8"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_a_numpy_constant_takes_the_dtype_that_keras_gives_it(dtype, constant):
    model = model_of(lambda x: x * numpy.ones(4, constant), (dtype, 4))
    assert ours(config_of(model)) == theirs(model)
