"""A primitive that changes nothing, and shows in a jaxpr which arrays a call took and gave.

`vmap` puts its axis wherever is cheapest. Here it is moved to the front, so that a layer's shapes read as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_MARK = Primitive("mark")
_MARK.multiple_results = True
_MARK.def_impl(lambda *arrays, side: arrays)
_MARK.def_abstract_eval(lambda *arrays, side: arrays)
mlir.register_lowering(_MARK, lambda context, *arrays, side: arrays)


def is_opaque(value: object) -> bool:
    """Only plain containers are searched for arrays. Equinox's state, for one, refuses that once it has been used."""
    return not isinstance(value, tuple | list | dict)


def marked(tree: Any, side: str) -> Any:
    """`tree`, with each of its traced arrays sent through the mark."""
    leaves, shape = jax.tree.flatten(tree, is_opaque)
    places = [at for at, each in enumerate(leaves) if isinstance(each, jax.Array)]
    if not places:
        return tree
    new = dict(zip(places, _MARK.bind(*(leaves[at] for at in places), side=side)))
    return jax.tree.unflatten(shape, [new.get(at, each) for at, each in enumerate(leaves)])


def made_up(shape: Sequence[Any], dtype: Any, operands: Sequence[Any]) -> Any:
    """A result for a call that failed. It is mapped wherever one of `operands` is."""
    return _MARK.bind(jax.numpy.zeros(shape, dtype), *operands, side="made up")[0]


def _mapped(axis: Any, arrays: Sequence[Any], places: Sequence[int | None], side: str) -> Any:
    stay = [at is None and (side != "made up" or all(each is None for each in places)) for at in places]
    moved = [
        x if stays else batching.bdim_at_front(x, at, axis.size) for x, at, stays in zip(arrays, places, stay)
    ]
    return _MARK.bind(*moved, side=side), [None if stays else 0 for stays in stay]


batching.fancy_primitive_batchers[_MARK] = _mapped
ad.primitive_jvps[_MARK] = lambda arrays, tangents, side: (_MARK.bind(*arrays, side=side), tangents)
