"""`keras.ops` calls in a model, against a real run."""

import inspect

import pytest

from frontends.keras.oracle import keras, model_of, numpy, ops, ours, theirs
from modelviz.graphlib.frontends.keras.rules import FUNCTIONS
from modelviz.graphlib.frontends.keras.rules.functions import arithmetic
from modelviz.graphlib.frontends.keras.rules.layers import core

CALLS = """
x[:, 0]; x[:, 1:]; x[:, :-1]; x[..., ::2]; x[:, None]; x[:, -1, 2:5]; x[:, -2:]; x[0]; x[:, 1:3]
x[..., None]; x + 1; 2 - x; x * numpy.ones((1, 6), "float32"); x / 2; x**2; -x; x > 0; ops.equal(x, x)
x @ ops.ones((6, 3)); x // 2; x % 2; ids + 1; ids * 0.5; ids / 2; ids + x; ~(x > 0); (x > 0) & (x < 1)
(x > 0) * 2; ops.reshape(x, (-1, 3)); ops.ravel(x); ops.transpose(x); ops.transpose(x, (0, 2, 1))
ops.swapaxes(x, 1, -1); ops.moveaxis(x, -1, 0); ops.moveaxis(x, (0, 1), (2, 0)); ops.expand_dims(x, -1)
ops.expand_dims(x, (0, 2)); ops.squeeze(x[:, :, :1], -1); ops.squeeze(x[:, :, :1]); ops.tile(x, (1, 2, 3))
ops.repeat(x, 2, 1); ops.repeat(x, 2); ops.pad(x, ((0, 0), (1, 2), (0, 3)))
ops.broadcast_to(x[:1, :1], (3, 2, 6)); ops.flip(x, 1); ops.roll(x, 1, 1); ops.concatenate([x, x], 1)
ops.concatenate([x, ids], -1); ops.append(x, x, 2); ops.append(x, x); ops.stack([x, x], -1)
ops.hstack([x, x]); ops.vstack([x, x]); ops.split(x, 3, -1); ops.split(x, [1, 4], 2)
ops.array_split(x, 4, 2); ops.unstack(x, axis=2); ops.slice(x, (0, 0, 0), (1, 2, 3))
ops.take(x, [0, 1], axis=2); ops.take(x, 0, axis=1); ops.take(ops.ones((9, 2)), ids, axis=0)
ops.take_along_axis(x, ids[..., :2], -1); ops.top_k(x, 2)[0]; ops.one_hot(ids, 4)
ops.one_hot(ids, 4, axis=1, dtype="int32"); ops.cast(x, "int32"); ops.ones_like(x, "bool")
ops.full_like(x, 2); ops.where(x > 0, x, 0); ops.where(x > 0, 1, 0); ops.clip(x, 0, 1); ops.stop_gradient(x)
ops.glu(x); ops.diff(x); ops.cumsum(x); ops.cumsum(ids, 1); ops.sort(x); ops.argsort(x); ops.softmax(x)
ops.log_softmax(x, 1); ops.moments(x, [1]); ops.matmul(x, ops.swapaxes(x, 1, 2))
ops.dot(x, ops.ones((6, 2))); ops.tensordot(x, x, ([2], [2])); ops.outer(x, x)
ops.tensordot(x, ops.ones((6, 2)), 1); ops.inner(x, x); ops.einsum("bij,bik->bjk", x, x); ops.normalize(x)
ops.rearrange(image[0], "b n (h d) -> b h n d", h=2); ops.rms_normalization(x); ops.layer_normalization(x)
ops.rfft(x); ops.fft((x, x)); ops.irfft((x, x)); ops.binary_crossentropy(x, x)
ops.categorical_crossentropy(x, x); ops.tril(x); ops.dot_product_attention(image, image, image)
ops.max_pool(image, 2); ops.average_pool(image, 3, 1, "same"); ops.conv(image, ops.ones((3, 3, 4, 5)))
ops.depthwise_conv(image, ops.ones((3, 3, 4, 2)), 2); ops.image.resize(image, (3, 5))
ops.image.rgb_to_grayscale(image[..., :3]); ops.image.extract_patches(image, 2)
ops.depth_to_space(image, 2); ops.space_to_depth(image, 2); ops.adaptive_max_pool(image, (2, 3))
ops.norm(x, axis=-1, keepdims=True)
"""
EACH_CALL = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]


def model_with(call, length):
    def run(x, image):
        names = {"x": x, "ids": ops.cast(x, "int32"), "image": image, "ops": ops, "numpy": numpy}
        return eval(call, names), x, image

    return model_of(run, (length, 6), (6, 8, 4))


@pytest.mark.parametrize("call", EACH_CALL)
def test_a_call_gives_what_it_gives_in_keras(call):
    for length in 4, None:
        model = model_with(call, length)
        assert ours(model) == theirs(model)


def _public(count, *rules):
    """The functions of keras.ops that `rules` judge, and that need just `count` arguments."""
    broken_on_torch = {"imag", "count_nonzero"}
    for name in sorted(vars(ops).keys() - broken_on_torch):
        function = getattr(ops, name)
        kind = next((kind for kind in FUNCTIONS if kind.lower() == name.replace("_", "")), None)
        if kind and FUNCTIONS[kind].rule in rules and inspect.isfunction(function):
            parameters = inspect.signature(function).parameters.values()
            if sum(each.default is each.empty for each in parameters) == count:
                yield name


def _agree(function, name, *shapes):
    """On each dtype, we give what a run gives, or else what Keras itself infers, where the two differ."""
    compared = 0
    for dtype in "float32", "float16", "int32":
        try:
            model = model_of(function, *((dtype, *shape) for shape in shapes))
            (want,), *_ = theirs(model)
        except (RuntimeError, TypeError, ValueError):
            continue
        (got,), *_ = ours(model)
        inferred = f"{keras.backend.standardize_dtype(model.outputs[0].dtype)}".replace("float", "f").replace(
            "int", "i"
        )
        assert got in (want, inferred + want[want.index("[") :]), (name, dtype)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", _public(1, arithmetic.unary, arithmetic.same_shape, core.sloped))
def test_an_element_wise_function(name):
    _agree(getattr(ops, name), name, (3, 4))


@pytest.mark.parametrize("name", sorted({*_public(2, arithmetic.binary)} - {"dot", "outer"}))
def test_a_function_of_two(name):
    _agree(getattr(ops, name), name, (3, 4), (3, 4) if "entropy" in name else (3, 1))


@pytest.mark.parametrize("name", _public(1, arithmetic.reduction, arithmetic.arg_extreme))
def test_a_reduction(name):
    _agree(lambda x: getattr(ops, name)(x, axis=1), name, (3, 4))
