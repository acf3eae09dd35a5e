"""Gives traced calls their ids, and the words and colours that pictures and tables show them with."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.frontends.common import ids
from modelviz.graphlib.frontends.torch import compat, other_libraries, source_lines
from modelviz.graphlib.frontends.torch.tensors import CASTS, FACTORIES, JOINS, MOVES, REDUCTIONS, names
from modelviz.graphlib.frontends.torch.trace.data import Call, Value
from modelviz.graphlib.frontends.torch.trace.evaluate import VIEWS
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.norms import ROOT_MEAN_SQUARE, is_an_rms_norm

GLYPHS = {"add": "+", "sub": "−", "rsub": "−", "mul": "×", "div": "÷"}
_PLUMBING = (VIEWS | MOVES | CASTS | FACTORIES | names("clone copy repeat tile")) - {"flatten", "detach"}
_FAMILIES = {
    "other": r"rotary",
    "loss": r"loss|entropy|kl_?div",
    "norm": r"norm",
    "attention": r"attention(?!\w*(projection|output))",
    "recurrent": r"^(rnn|lstm|gru)",
    "pool": r"pool|upsampl|interpolate",
    "weights": r"linear|conv|embedding|experts|router",
    "activation": r"(e|g|si)lu|sigmoid|tanh|soft|mish|swish|activation|(?<![rp])act$",
    "shape": r"flatten|pad|shuffle|stack|roll|flip",
    "index": r"gather|scatter|index|etitem|topk|sort|where|masked",
    "arithmetic": r"^(r?sub|add|mul|div|pow|neg|exp|log|r?sqrt|abs|sin|cos|clamp|einsum|matmul)$|mm$",
}


class Ids:
    """Hands out each id once. A module's second call is `pool@2`, and a second function `add_1`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._reserved = set(paths)
        self._ids = ids.Ids()

    def for_module(self, path: str) -> str:
        return self._ids.fresh(path, lambda clashes: f"@{clashes + 1}")

    def for_function(self, group: str | None, name: str) -> str:
        stem = f"{group}.{name}" if group else name
        return self._ids.fresh(stem, lambda clashes: f"_{clashes}", avoid=self._reserved)


def class_name(module: nn.Module) -> str:
    """Hugging Face's kernels package wraps a function in a class `Func`, and notes what it stands for."""
    name = type(module).__name__.removeprefix("Parametrized")
    return str(getattr(type(module), "kernel_layer_name", name)) if name == "Func" else name


def is_whole(module: nn.Module) -> bool:
    """Whether `module` is one node: a library's layer, as opposed to a block or to the user's own code."""
    if isinstance(module, nn.MultiheadAttention | torch.jit.ScriptModule):
        return True
    code = getattr(getattr(type(module), "forward", None), "__code__", None)
    has_layers = any(name != "parametrizations" for name, _ in module.named_children())
    if (
        type(module).__name__.endswith(other_libraries.WHOLE_LAYERS)
        and code
        and not source_lines.is_users(code.co_filename)
    ):
        return True
    return not has_layers and not (code and source_lines.is_users(code.co_filename))


@cache
def family_of(kind: str) -> str:
    if kind in REDUCTIONS:
        return "reduction"
    if kind in JOINS or kind in _PLUMBING:
        return "index" if kind == "getitem" else "shape"
    return next((family for family, words in _FAMILIES.items() if re.search(words, kind.lower())), "other")


def is_plumbing(call: Invocation) -> bool:
    if call.name == "getitem":  # picking a step or a row is part of the model
        index = call.args[1]
        picks = isinstance(index, tuple) and any(isinstance(item, int) for item in index)
        return not (picks or len(call.values) > 1)
    if "dropout" in call.name:
        return not call.get(2, "training", "train", default=True) or not call.get(1, "p", default=0.5)
    return call.stem in _PLUMBING


def does_nothing(module: nn.Module) -> bool:
    is_dropout = isinstance(module, compat.Dropout)
    if type(module).__name__ in ("StochasticDepth", "DropPath"):
        return not module.training
    return isinstance(module, nn.Identity) or (is_dropout and not (module.training and module.p))


def describe_call(call: Invocation) -> str:
    if call.name == "scaled_dot_product_attention" and call.values[0].rank == 4:
        return f"{call.values[0].shape[1]} heads" + ", causal" * bool(call.get(5, "is_causal"))
    if call.name == "multi_head_attention_forward":
        return f"{call.get(4, 'num_heads')} heads"
    is_a_power = call.name in ("pow", "pow_") and call.function.__name__ != "__rpow__"  # unlike `2 ** x`
    if is_a_power and isinstance(exponent := call.get(1, "exponent"), int | float):
        return f"{exponent:g}"
    if call.name == "pad":
        return _describe_padding(call.get(1, "pad"))
    if call.name == "einsum" and isinstance(call.args[0], str):
        return call.args[0]
    if call.stem in GLYPHS and isinstance(alpha := call.kwargs.get("alpha"), int | float) and alpha != 1:
        return f"alpha={alpha:.4g}"
    if call.stem in GLYPHS and len(call.args) == 2 and not isinstance(call.args[1], Value | int):
        return f"{call.args[1]:.4g}" if isinstance(call.args[1], float) else ""
    if re.fullmatch(r"(avg|max)_pool[123]d", call.name):
        return _describe_pool(call)
    takes_axis = call.name in REDUCTIONS or call.name in JOINS or call.name in ("softmax", "log_softmax")
    dim = call.get(1, "dim") if takes_axis else None
    if isinstance(dim, list | tuple) and all(isinstance(each, int) for each in dim):
        return f"dim={tuple(dim)}"
    return f"dim={dim}" if isinstance(dim, int) else ""


def _describe_pool(call: Invocation) -> str:
    kernel, stride = call.get(1, "kernel_size"), call.get(2, "stride")
    is_plain = isinstance(kernel, int) and isinstance(stride or kernel, int)
    return f"kernel {kernel}" + f", stride {stride}" * bool(stride and stride != kernel) if is_plain else ""


def _describe_padding(sides: object) -> str:
    """Only one that crops an axis by as much as it pads it has a description."""
    if not (isinstance(sides, tuple | list) and all(isinstance(side, int) for side in sides)):
        return ""
    return "shift" * (any(sides) and not any(map(sum, zip(sides[::2], sides[1::2]))))


def describe_module(module: Any) -> str:
    if re.fullmatch(r"\w+Pad[123]d", type(module).__name__):
        return _describe_padding(getattr(module, "padding", None))
    if isinstance(module, nn.Linear):
        return f"{module.in_features} → {module.out_features}"
    if isinstance(module, nn.Embedding):
        return f"{module.num_embeddings} × {module.embedding_dim}"
    if isinstance(module, nn.MultiheadAttention):
        return f"{module.num_heads} heads"
    if isinstance(module, nn.RNNBase):
        notes = module.num_layers > 1 and f"{module.num_layers} layers", module.bidirectional and "both ways"
        return ", ".join(note for note in (f"{module.input_size} → {module.hidden_size}", *notes) if note)
    if isinstance(module, compat.Dropout):
        return f"p={module.p}"
    if type(module).__name__ == other_libraries.TRANSPOSED_LINEAR and hasattr(module, "nf"):
        return " → ".join(map(str, module.weight.shape))
    is_pytorchs = isinstance(module, compat.Convolution) or home_of(type(module)).startswith("torch.")
    if not (hasattr(module, "kernel_size") and is_pytorchs):
        return ""
    kernel, stride = _short(module.kernel_size), _short(getattr(module, "stride", 1))
    if not isinstance(module, compat.Convolution):
        return f"kernel {kernel}" + f", stride {stride}" * (stride != kernel)
    kernel = "×".join(map(str, module.kernel_size)) if len(module.kernel_size) > 1 else f"kernel {kernel}"
    dilation, groups = _short(module.dilation), module.groups
    return (
        f"{kernel}, {module.in_channels} → {module.out_channels}"
        + f", stride {stride}" * (stride != "1")
        + f", dilation {dilation}" * (dilation != "1")
        + (", depthwise" if groups == module.in_channels else f", {groups} groups") * (groups != 1)
    )


def describe_steps(layer: Call) -> str:
    """A library may give the name of a layer norm to one that doesn't centre its input."""
    is_misnamed = "layernorm" in layer.kind.lower() and is_an_rms_norm(
        [call.stem for call in layer.invocations]
    )
    return ROOT_MEAN_SQUARE * is_misnamed


def _short(option: Any) -> str:
    sizes = option if isinstance(option, tuple | list) else [option]
    return str(sizes[0]) if len(set(sizes)) == 1 else "×".join(map(str, sizes))
