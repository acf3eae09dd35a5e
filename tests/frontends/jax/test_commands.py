"""JAX models through the commands, and so through the worker."""

import json

import pytest

from support import cli, need_module

need_module("flax"), need_module("equinox")
pytestmark = pytest.mark.slow

NNX = """
from flax import nnx

class Net(nnx.Module):
    def __init__(self, width=64, *, rngs):
        self.hidden = nnx.Linear(20, width, rngs=rngs)
        self.head = nnx.Linear(64, 2, rngs=rngs)

    def __call__(self, x):
        return self.head(nnx.relu(self.hidden(x)))
"""
LINEN = """
import jax, jax.numpy as jnp
from flax import linen as nn
import a_package_that_is_missing

SCALE = jnp.arange(4.0)

class Inner(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.softmax(nn.Dense(4)(x) * SCALE, 0)

class Outer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return Inner()(nn.relu(nn.Dense(self.width)(x)))

def main():
    model = Outer(width=12)
    model.init(jax.random.key(0), jnp.ones((5, 7)))
"""
EQUINOX = """
import equinox as eqx, jax

class Net(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, features, key):
        self.layer = eqx.nn.Linear(features, 3, key=key)

    def __call__(self, x):
        return jax.nn.softmax(self.layer(x))

net = Net(6, jax.random.key(0))
"""
GUESSED = """
from flax import linen as nn

class OfOneSample(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.softmax(nn.Dense(4)(x), axis=0)

class Scrambles(nn.Module):
    @nn.compact
    def __call__(self, x):
        b, t, d = x.shape
        q = nn.Dense(d)(x).reshape(b, 4, t, d // 4)
        return nn.softmax(q @ q.swapaxes(-1, -2))
"""
X = "--input", "x=f32[batch, 20]"


def test_a_project(write):
    write("a.py", NNX + "\ndef main():\n    Net(32, rngs=nnx.Rngs(0))\n")
    write("b.py", LINEN), write("c.py", EQUINOX)
    models = json.loads(cli("check", ".", "--format", "json").stdout)["models"]
    assert {each["target"]: [found["code"] for found in each["diagnostics"]] for each in models} == {
        "a.py:Net(width=32)": ["size-mismatch"],
        "b.py:Outer(width=12)": ["mixes-samples"],
        "c.py:Net(features=6)": [],
    }


def test_a_guessed_input_gets_only_the_warnings_that_any_input_would(write):
    write("m.py", GUESSED)
    models = json.loads(cli("check", ".", "--format", "json").stdout)["models"]
    assert [[found["code"] for found in each["diagnostics"]] for each in models] == [[], ["scrambled-axes"]]


def test_arguments_are_given_by_a_call_or_by_set(write):
    write("a.py", NNX)
    assert cli("check", "a.py:Net", *X).exit_code == 0
    for named in ["a.py:Net(32)"], ["a.py:Net", "--set", "width=32"], ["a.py:Net(32, rngs=nnx.Rngs(1))"]:
        assert "set in_features=32" in cli("check", *named, *X).stdout
    assert "did you mean 'width'" in cli("check", "a.py:Net", "--set", "widht=3").stderr


def test_summary_and_diff(write):
    write("a.py", NNX), write("b.py", NNX.replace("64, 2", "64, 5"))
    assert "1,474" in cli("summary", "a.py:Net", *X).stdout
    assert "head" in cli("diff", "a.py:Net", "b.py:Net", *X).stdout


def test_a_model_writes_nothing(write, tmp_path):
    write("a.py", NNX + "open('log.txt', 'w').write('x')\n")
    assert cli("check", "a.py:Net", *X).exit_code == 0 and not (tmp_path / "log.txt").exists()
