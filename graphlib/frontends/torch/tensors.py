"""Small tools for PyTorch's tensors, dtypes and nested arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.shapes.dtypes import DType, read_dtype

SMALL = 2**16
"""The most elements in a constant whose values are kept."""

CPU, META = torch.device("cpu"), torch.device("meta")
_ROWS = (list, tuple)
_NESTS = (*_ROWS, dict, slice)
_SCALARS = frozenset({int, float, bool, str, type(None)})
"""Most arguments are these. Ruling them out by their type is much quicker than `isinstance`."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RANDOM_FACTORIES = names("rand randn randint randperm normal empty empty_strided empty_permuted")
FACTORIES = RANDOM_FACTORIES | names(
    "zeros ones full arange range linspace logspace eye tensor as_tensor asarray scalar_tensor tril_indices "
    "triu_indices bartlett_window blackman_window hamming_window hann_window kaiser_window fftfreq rfftfreq"
)
RANDOM_FILLS = names(
    "uniform_ normal_ kaiming_uniform_ random_ bernoulli_ exponential_ cauchy_ geometric_ log_normal_"
)
CASTS = names("float double half bfloat16 long int short bool byte char type_as")
MOVES = names("to cuda cpu xpu pin_memory type")
READS = names("item tolist numpy array __bool__ __int__ __float__ __index__")
"""They take elements out of a tensor."""
JOINS = names("cat concat concatenate")
REDUCTIONS = names("sum mean amax amin max min argmax argmin logsumexp prod any all median std var")


@cache
def name_of(function: Any) -> str:
    """`add` for `torch.add` and `Tensor.__add__`, `add_` for `+=`, and `shape` for the property."""
    name: str = getattr(function, "__name__", None) or type(function).__name__
    if name in ("__get__", "__set__"):
        holder = function.__self__
        return str(getattr(holder, "fget", holder).__name__) + "=" * (name == "__set__")
    if name.startswith("__"):
        name = name.strip("_")
        if name[1:] in _OPERATORS and name[0] in "ir":
            name = name[1:] + "_" * (name[0] == "i")
        return name.replace("truediv", "div") if name not in _CONVERSIONS else f"__{name}__"
    return name.removeprefix("linalg_").removeprefix("fft_").removeprefix("special_").lstrip("_")


_OPERATORS = names("add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift")
_CONVERSIONS = names("bool int float complex index")


def call_pytorch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Pass on a call of the traced code's. An exception from this frame is PyTorch's, and no bug of ours."""
    return function(*args, **kwargs)


def is_in_place(name: str) -> bool:
    return name == "setitem" or (name.endswith("_") and not name.endswith("__"))


@cache
def dtype_name(dtype: torch.dtype) -> DType:
    try:
        return read_dtype(dtype)
    except BadValue:
        return None


@cache
def torch_dtype(name: DType) -> torch.dtype | None:
    dtypes = (each for each in vars(torch).values() if isinstance(each, torch.dtype))
    return next((dtype for dtype in dtypes if name and dtype_name(dtype) == name), None)


def blank(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=dtype, device=META)


def blank_like(x: torch.Tensor) -> torch.Tensor:
    if x.layout != torch.strided:
        return blank(x.shape, x.dtype)
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=META)


def leaves(tree: Any) -> list[Any]:
    """Everything in nested lists, tuples, dicts and slices."""
    if type(tree) is tuple:
        pass
    elif isinstance(tree, dict):
        tree = tree.values()
    elif isinstance(tree, slice):
        return [tree.start, tree.stop, tree.step]
    elif not isinstance(tree, _ROWS):
        return [tree]
    found = []
    for item in tree:
        if type(item) in _SCALARS or not isinstance(item, _NESTS):
            found.append(item)
        elif item:
            found += leaves(item)
    return found


def tensors_in(tree: Any) -> list[torch.Tensor]:
    if type(tree) is torch.Tensor:
        return [tree]
    return [leaf for leaf in leaves(tree) if type(leaf) not in _SCALARS and isinstance(leaf, torch.Tensor)]


def mapped(tree: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    """`tree` with `change` applied to every leaf of type `kind`."""
    if type(tree) is tuple:
        return tuple([mapped(item, change, kind) for item in tree])
    if type(tree) is dict:
        return {key: mapped(item, change, kind) for key, item in tree.items()} if tree else {}
    if isinstance(tree, kind):
        return change(tree)
    if type(tree) in _SCALARS:
        return tree
    if isinstance(tree, _ROWS) and not isinstance(tree, torch.Size):
        items = [mapped(item, change, kind) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    if isinstance(tree, slice):
        return slice(*mapped((tree.start, tree.stop, tree.step), change, kind))
    return tree


def moved_dtype(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.dtype:
    """The dtype that `to`, `cuda` or `type` gives. The device is of no interest."""
    for item in (*args[1:], *kwargs.values()):
        if name == "type" and isinstance(item, str):
            item = getattr(torch, item.rpartition(".")[2])
        dtype = getattr(item, "dtype", item)
        if isinstance(dtype, torch.dtype):
            return dtype
        if item in (float, int, bool):
            return torch.tensor(item()).to(item).dtype
    own: torch.dtype = args[0].dtype
    return own


def names_a_device(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether `to`, `cuda` or `type` may change more than the dtype."""
    given = (*args[1:], *kwargs.values())
    return name in ("cuda", "cpu", "xpu") or any(
        not isinstance(item, torch.dtype | bool | torch.memory_format) for item in given
    )
