"""Tabulate a Flax module with `nnx.tabulate`: on_flax.py cnn|gpt. It refuses a module with abstract weights."""

import runpy
import sys

import jax.numpy as jnp
from flax import nnx

if sys.argv[1] == "cnn":
    cls, example = runpy.run_path("peers/flax_cnn.py")["Net"], jnp.zeros((4, 28, 28, 1))
else:
    cls, example = runpy.run_path("samples/jax/gpt.py")["GPT"], jnp.zeros((1, 16), int)
print(nnx.tabulate(cls(rngs=nnx.Rngs(0)), example))
