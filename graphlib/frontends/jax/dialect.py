"""How the engine treats a model that comes from JAX, and how help is said in JAX's words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.shapes.policies import POLICIES


def _call(kind: str, options: Mapping[str, Any]) -> str:
    if kind == "as_type":
        return f".astype({'float' if options['dtype'].startswith(('f', 'bf')) else 'int'})"
    if kind == "flatten":
        return ".reshape(x.shape[0], -1)"
    numbers = ", ".join(map(str, options.get("axes") or [options.get("axis", 1)]))
    return f"jnp.expand_dims(x, {numbers})" if kind == "new_axis" else f".{kind}({numbers})"


# Keras promotes dtypes as JAX does. The dtypes in a report are JAX's own in any case.
DIALECT = Dialect(
    POLICIES["keras"]._replace(least_dense_rank=1, indices={}),
    is_native=False,
    stop_gradient="jax.lax.stop_gradient",
    calls=_call,
    axis="axis={}",
    transpose=".transpose({})",
)
