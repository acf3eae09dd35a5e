"""Tells the probes what kind of thing a call does."""

from __future__ import annotations

import numpy

from modelviz.graphlib.frontends.jax import labels
from modelviz.graphlib.frontends.jax.lower import layers
from modelviz.graphlib.frontends.jax.lower.primitives import ON_EACH_ELEMENT, REDUCTIONS
from modelviz.graphlib.frontends.jax.trace.data import Call
from modelviz.graphlib.ir.tape import Event, Role

_BY_FAMILY: dict[str, Role] = {
    "attention": "attention",
    "recurrent": "recurrent",
    "norm": "norm",
    "loss": "loss",
    "pool": "convolution",
}
_BY_NAME: dict[str, Role] = {
    **dict.fromkeys(("softmax", "log_softmax"), "softmax"),
    **dict.fromkeys(("sum", "mean"), "sum"),
    **dict.fromkeys(("roll", "flip", "tile", "repeat", "stop_gradient"), "move"),
    **dict.fromkeys(("tril", "triu"), "elementwise"),
    "standardize": "norm",
}
_BY_ANY_PRIMITIVE: tuple[tuple[Role, tuple[str, ...]], ...] = (
    ("recurrent", ("scan", "while")),
    ("other", ("cond", "fft")),
    ("noise", ("random_bits",)),
    ("product", ("dot_general",)),
    ("convolution", ("conv_general_dilated", "reduce_window_sum", "reduce_window_max", "reduce_window_min")),
    ("reduction", (*REDUCTIONS, "argmax", "argmin")),
    ("pad", ("pad",)),
)
_BY_THE_ONLY_PRIMITIVE: dict[str, Role] = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "compare"),
    **dict.fromkeys(("round", "floor", "ceil", "sign"), "round"),
    **dict.fromkeys(("div", "rsqrt"), "divide"),
    **dict.fromkeys(("log", "log1p"), "log"),
    **dict.fromkeys(("acos", "asin", "atanh"), "arc"),
    **dict.fromkeys(("concatenate", "stack"), "join"),
    "mul": "multiply",
    "sqrt": "root",
    "logistic": "sigmoid",
}
_COPIES = ("slice", "split", "unstack", "pick", "rev", "dynamic_slice", "gather", "dynamic_update_slice")


def is_skipped(call: Call) -> bool:
    """The probes want eval mode, in which these layers only scale what they get."""
    return bool(call.module) and layers.stock_name(call.module) in ("Dropout", "BatchNorm")


def role_of(call: Call) -> Role:
    kind = labels.kind_of(call)
    computing = [each for each in call.equations if each.name not in labels.MOVES]
    if is_skipped(call) or not computing:
        return "move"
    if call.has_custom_gradient:
        return "other"
    if role := _BY_NAME.get(kind) or _BY_FAMILY.get(labels.family_of(call, kind)):
        return role
    for role, names in _BY_ANY_PRIMITIVE:
        if call.first(*names):
            return role
    if len(computing) == 1 and computing[0].name in _BY_THE_ONLY_PRIMITIVE:
        return _BY_THE_ONLY_PRIMITIVE[computing[0].name]
    if copy := next((e for e in computing if e.name in _COPIES or e.name.startswith("scatter")), None):
        is_chosen = any(each.is_data and each.aval.dtype.kind in "iu" for each in copy.inputs[1:])
        return "lookup" if call.module else "index" if is_chosen else "move"
    power = computing[0].inputs[-1].constant if computing[0].name == "pow" else None
    if power is not None and not numpy.shape(power) and power < 1:
        return "divide" if power < 0 else "root"
    is_on_each = all(each.name in (*ON_EACH_ELEMENT, "select_n", "integer_pow", "iota") for each in computing)
    return "elementwise" if is_on_each else "other"


def add_facts(event: Event, call: Call) -> None:
    main = labels.main_equation(call)
    if event.role == "compare" and main:
        event.name = main.name
        numbers = (each.constant for each in main.inputs if each.constant is not None and not each.aval.shape)
        event.number = next((numpy.asarray(each).item() for each in numbers), None)
    elif event.role == "sum" and (total := call.first("reduce_sum")):
        event.summed = (total.params["axes"],)
    elif event.role == "product" and main and main.name == "dot_general":
        axes = dict(zip(main.inputs, main.params["dimension_numbers"][0]))
        event.summed = [axes[each] for each in call.inputs] if set(axes) == set(call.inputs) else ()
    elif event.role == "attention" and call.note:
        event.means_causal = call.note.options.get("is_causal") is True
