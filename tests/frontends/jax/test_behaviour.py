"""A silent bug gets the code that it gets in PyTorch, on its line, and its cure gets nothing."""

import linecache

import pytest

import modelviz as mv
from support import need_module

for name in "flax", "optax", "einops":
    need_module(name)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from flax import linen as nn  # noqa: E402
from flax import nnx  # noqa: E402

from frontends.jax.behaviour import CASES  # noqa: E402


@pytest.mark.parametrize("name", CASES)
def test_a_bug_is_found_and_its_cure_is_not(name):
    model, inputs, code = CASES[name]
    found = mv.check(model(bug=True), inputs).diagnostics
    assert {each.code for each in found} == {code}
    places = [found[0].location, *(each.location for each in found[0].related)]
    assert any("# fault" in linecache.getline(at.file, at.line) for at in places)
    assert not mv.check(model(bug=False), inputs).diagnostics


def root_of_a_layer(start, width):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.sqrt(1 + 9 * nn.Dense(width, kernel_init=start)(x))

    class Live(nnx.Module):
        def __init__(self):
            self.a = nnx.Linear(128, width, kernel_init=start, rngs=nnx.Rngs(0))

        def __call__(self, x):
            return jnp.sqrt(1 + 9 * self.a(x))

    return Net(), Live()


@pytest.mark.parametrize(
    ("start", "codes"),
    [
        (nn.initializers.zeros, []),
        (nn.initializers.constant(1e-4), []),
        (nn.initializers.normal(1e-4), []),
        (nn.initializers.lecun_normal(), ["not-finite"]),
    ],
)
@pytest.mark.parametrize("width", [8, 1000, 33_000])
def test_a_nan_counts_only_if_the_models_own_initial_weights_give_it(start, codes, width):
    for model in root_of_a_layer(start, width):
        found = mv.check(model, {"x": "f32[batch, 6, 128]"}).diagnostics
        assert [each.code for each in found if each.code != "check-skipped"] == codes


NAMED = """
import jax, jax.numpy as jnp
from flax import linen as nn, nnx
class Step(nn.Module):
    std: float
    @nn.compact
    def __call__(self, x, _):
        return jnp.sqrt(1 + 9 * nn.Dense(8, kernel_init=nn.initializers.normal(self.std))(x)), None
class Steps(nn.Module):
    std: float
    @nn.compact
    def __call__(self, x):
        steps = nn.scan(Step, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
        return steps(self.std)(x, None)[0]
class One(nnx.Module):
    def __init__(self, std, rngs):
        self.a = nnx.Linear(8, 8, kernel_init=nnx.initializers.normal(std), rngs=rngs)
    def __call__(self, x):
        return jnp.sqrt(1 + 9 * self.a(x))
class Stack(nnx.Module):
    def __init__(self, std, rngs):
        self.layers = nnx.vmap(lambda key: One(std, nnx.Rngs(key)))(jax.random.split(rngs(), 3))
    def __call__(self, x):
        return nnx.scan(lambda x, f: f(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(x, self.layers)
"""


@pytest.mark.parametrize("name", ["One", "Stack", "Steps"])
@pytest.mark.parametrize(("std", "codes"), [(1e-4, []), (1, ["not-finite"])])
def test_a_named_class_and_a_stack_of_layers_start_with_their_own_weights(write, name, std, codes):
    found = mv.check(f"{write('net.py', NAMED)}:{name}(std={std})", {"x": "f32[batch, 6, 8]"}).diagnostics
    assert [each.code for each in found if each.code != "check-skipped"] == codes


@pytest.mark.parametrize(("diagonal", "codes"), [(0, []), (1, ["leaks-future"])])
def test_the_number_that_a_mask_fills_in_may_be_a_parameter(diagonal, codes):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            hidden = self.param("hidden", nn.initializers.constant(-1e9), ())
            shown = jnp.tril(jnp.ones((6, 6), bool), diagonal)
            return nn.softmax(jnp.where(shown, nn.Dense(8)(x) @ x.mT, hidden)) @ x

    assert [each.code for each in mv.check(Net(), {"x": "f32[batch, 6, 8]"}).diagnostics] == codes


@pytest.mark.parametrize(("diagonal", "codes"), [(0, []), (1, ["not-finite"])])
def test_a_weight_that_starts_as_a_mask_can_lose_its_gradient(diagonal, codes):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.sqrt(x @ self.param("w", lambda key: jnp.triu(jnp.ones((8, 8)), diagonal)))

    assert [each.code for each in mv.check(Net(), {"x": "f32[batch, 6, 8]"}).diagnostics] == codes


@pytest.mark.parametrize(
    ("start", "codes"), [(nn.initializers.lecun_normal(), []), (nn.initializers.zeros, ["not-finite"])]
)
def test_the_length_of_what_a_layer_of_zeros_gives_has_no_gradient(start, codes):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.sqrt((nn.Dense(8, kernel_init=start)(x) ** 2).sum(-1))

    assert [each.code for each in mv.check(Net(), {"x": "f32[batch, 6, 8]"}).diagnostics] == codes


@pytest.mark.parametrize(("cut", "is_lost"), [(nn.relu, False), (lambda x: jnp.maximum(x, 0), True)])
def test_a_custom_gradient_may_stop_a_nan(cut, is_lost):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.sqrt(cut(nn.Dense(8)(x)))

    found = mv.check(Net(), {"x": "f32[batch, 6, 8]"}).diagnostics
    assert [each.code for each in found] == ["not-finite"] * is_lost
    weights = Net().init(jax.random.key(0), x := jnp.ones((2, 8)))
    gradients = jax.grad(lambda weights: Net().apply(weights, x).sum())(weights)
    assert any(jnp.isnan(each).any() for each in jax.tree.leaves(gradients)) == is_lost
