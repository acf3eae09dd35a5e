"""The witnesses' NumPy gives the numbers that JAX gives."""

import numpy
import pytest

from support import need_module

jax = need_module("jax")
jnp, lax = jax.numpy, jax.lax

from modelviz.graphlib.frontends.jax.trace.data import Call, Value  # noqa: E402
from modelviz.graphlib.frontends.jax.trace.flatten import Flattener  # noqa: E402
from modelviz.graphlib.frontends.jax.witness.evaluate import Evaluator  # noqa: E402

IDS = numpy.array([[1, 0, 3], [2, 2, 0]])
NHWC = ("NHWC", "HWIO", "NHWC")


def everything(x):
    kernel = x.reshape(-1)[:48].reshape(2, 2, 2, 6)
    return [
        *(
            each(x)
            for each in (jax.nn.softmax, jax.nn.silu, jax.nn.softplus, jax.nn.elu, jnp.round, jnp.tril)
        ),
        jax.nn.gelu(x, approximate=False),
        jnp.einsum("abcd,aecd->ceab", x, x),
        x.var((1, 2)),
        x.argmax(1),
        jnp.cumsum(x, 2),
        (x * 10).astype(int) // 3 % 2,
        jnp.pad(x, 1, constant_values=2),
        lax.pad(x, 0.0, [(0, 0, 0), (-1, 2, 1), (1, -1, 0), (0, 0, 2)]),
        x[::-1, 1:5:2, None, -1],
        x[:, IDS],
        x[IDS % 2, :, IDS],
        jnp.take_along_axis(x[:, :, 0, 0], IDS, 1),
        lax.dynamic_update_slice(x, x[:1, :2], (1, 5, 0, 0)),
        jnp.roll(x, 2, 1),
        jnp.tile(x, (2, 1)),
        jnp.stack(jnp.split(x, 2, 1), 2),
        lax.conv_general_dilated(x, kernel, (2, 1), "SAME", None, (1, 2), NHWC, 2),
        lax.conv_transpose(x[..., :2], kernel, (2, 2), "VALID"),
        lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME"),
        *lax.scan(lambda carry, row: (carry * 0.5 + row, carry), x[0], x, reverse=True),
        lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        jnp.sort(x, 1),
        jax.vmap(lambda row: lax.while_loop(lambda y: y.sum() < 20, lambda y: y + 0.05, row))(x),
    ]


@pytest.mark.slow
def test_numpy_agrees_with_jax():
    x = numpy.random.default_rng(0).standard_normal((2, 6, 5, 4), numpy.float32)
    jaxpr, call = jax.make_jaxpr(everything)(x), Call("", (), ())
    given = Value(jaxpr.in_avals[0])
    results, evaluator = Flattener().within(call, jaxpr, [given]), Evaluator({given: x})
    for equation in call.equations:
        evaluator.run(equation)
    for at, (ours, theirs) in enumerate(zip(results, jax.jit(everything)(x), strict=True)):
        numpy.testing.assert_allclose(evaluator.read(ours), theirs, 1e-4, 1e-4, err_msg=f"result {at}")
