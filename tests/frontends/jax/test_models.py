"""Sound models of each library get no finding, and have the shapes, dtypes and parameters of a real run."""

from pathlib import Path

import pytest

import modelviz as mv
from support import SAMPLES, findings, gives, need_module, report_of

jax, eqx = need_module("jax"), need_module("equinox")
nnx = need_module("flax.nnx")

from frontends.jax import equinox_models, linen_models, nnx_models  # noqa: E402
from modelviz.graphlib.frontends.jax.templates import abstract, template_of  # noqa: E402
from modelviz.graphlib.shapes import sizes  # noqa: E402
from modelviz.graphlib.shapes.parse_template import read_template  # noqa: E402

HERE = Path(__file__).parent
NUMBERS = {"batch": 2, "seq": 9}
FLAX = {
    "CNN": "f32[batch, 28, 28, 1]",
    "ResNet": "f32[batch, 16, 16, 3]",
    "Transformer": "i32[batch, seq]",
    "LSTM": "i32[batch, seq]",
    "VAE": "f32[batch, 20]",
}
EQUINOX = {"CNN": "f32[1, 28, 28]", "Transformer": "i32[seq]", "GRU": "f32[seq, 3]"}
MODELS = [(library, *each) for library in ("nnx", "linen") for each in FLAX.items()]
MODELS += [("equinox", *each) for each in EQUINOX.items()]


def real_run(library, name, x):
    """The results, and the trainable weights."""
    key = jax.random.key(0)
    args = (x, key) if name == "VAE" or (library, name) == ("equinox", "Transformer") else (x,)
    if library == "linen":
        result, variables = getattr(linen_models, name)().init_with_output(key, *args)
        return result, variables["params"]
    if library == "nnx":
        model = getattr(nnx_models, name)(nnx.Rngs(key))
        return model(*args), nnx.state(model, nnx.Param)
    model = getattr(equinox_models, name)(key)
    return model(*args), eqx.filter(model, eqx.is_inexact_array)


@pytest.mark.parametrize(("library", "name", "template"), MODELS)
def test_a_model_is_as_jax_runs_it(library, name, template):
    report = report_of(f"{HERE}/{library}_models.py:{name}", {"#0": template})
    assert (findings(report), report.unchecked, report.model.testimony.was_heard) == ([], [], True)
    x = abstract("x", read_template(template), NUMBERS)
    results, weights = jax.eval_shape(lambda x: real_run(library, name, x), x)
    assert report.parameters == sum(each.size for each in jax.tree.leaves(weights))
    assert [
        (each.tensor.dtype, tuple(sizes.value_at(size, NUMBERS) for size in each.tensor.shape))
        for each in report.outputs
    ] == [(template_of(each).dtype, each.shape) for each in jax.tree.leaves(results)]


@pytest.mark.parametrize("library", ["nnx", "linen"])
def test_a_scan_over_weights_is_a_repeated_block(library):
    picture = str(
        mv.draw(f"{HERE}/{library}_models.py:Transformer", inputs=["i32[batch, seq]"], format="dot")
    )
    assert "× 12" in picture and "GELU" in picture and "dot_general" not in picture


def test_an_equinox_module_is_mapped_over_a_named_batch():
    report = report_of(f"{HERE}/equinox_models.py:Transformer", {"tokens": "i32[batch, seq]"})
    assert (findings(report), gives(report)) == ([], ["f32[batch, seq, 50]"])
    assert str(report.nodes["blocks.0.mlp.layers.0"].result.outputs) == "(f32[batch, seq, 64],)"


@pytest.mark.parametrize(("library", "name"), [("nnx", "CNN"), ("linen", "Transformer"), ("equinox", "GRU")])
def test_an_input_is_guessed_from_the_first_layer(library, name):
    report = report_of(f"{HERE}/{library}_models.py:{name}")
    assert [each.code for each in report.diagnostics] == ["guessed-input"] and report.outputs


def test_the_sample_has_the_parameters_of_gpt2():
    report = report_of(f"{SAMPLES}/jax/gpt.py:GPT", {"tokens": "i32[batch, seq]"})
    assert (findings(report), report.parameters) == ([], 124_439_808)
    assert gives(report) == ["f32[batch, seq, 50257]"]


def test_no_weights_are_drawn():
    report = mv.check(
        f"{SAMPLES}/jax/gpt.py:GPT(width=2**16, heads=8, depth=2)", ["i32[1, 4]"], witness=False
    )
    assert report.parameters > 10**11
