"""What a call is named, and how pictures and tables show it."""

from __future__ import annotations

from modelviz.graphlib.frontends.jax.lower import layers
from modelviz.graphlib.frontends.jax.lower.calls import ACTIVATIONS, LOSSES
from modelviz.graphlib.frontends.jax.lower.faults import index_op
from modelviz.graphlib.frontends.jax.lower.primitives import IDENTITIES, ON_EACH_ELEMENT, REDUCTIONS
from modelviz.graphlib.frontends.jax.trace.data import Call, Equation
from modelviz.graphlib.ir.op import Family
from modelviz.graphlib.ir.registry import OPS

GLYPHS = {"add": "+", "multiply": "×", "subtract": "−", "divide": "÷"}
MOVES = (
    *IDENTITIES,
    "broadcast_in_dim",
    "convert_element_type",
    "reshape",
    "transpose",
    "squeeze",
    "dim_as_value",
)
"""They leave each element as it is."""

_TRANSFORMS = ("scan", "while_loop", "fori_loop", "cond")
_SPOKEN = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "true_divide": "divide",
    "neg": "negative",
    "logistic": "sigmoid",
    "dot_general": "matmul",
    "conv_general_dilated": "conv",
    "integer_pow": "pow",
    "select_n": "where",
    "convert_element_type": "astype",
    "broadcast_in_dim": "broadcast",
    "reduce_sum": "sum",
    "reduce_max": "max",
    "reduce_min": "min",
    "rev": "flip",
}


def main_equation(call: Call) -> Equation | None:
    """The last that computes something."""
    return next((each for each in reversed(call.equations) if each.name not in MOVES), None)


def kind_of(call: Call) -> str:
    if call.module or not call.equations:
        return call.name
    name = call.name if main_equation(call) or call.name not in _TRANSFORMS else ""
    name = name or (main_equation(call) or call.equations[-1]).name
    return _SPOKEN.get(name, name)


def family_of(call: Call, kind: str) -> Family:
    main = main_equation(call)
    if call.module:
        return layers.family_of(call.module)
    if kind in LOSSES or kind.endswith("_loss"):
        return "loss"
    if kind in ACTIVATIONS:
        return "activation"
    if kind.endswith("attention"):
        return "attention"
    if kind in OPS and kind not in ("max", "min"):
        family: Family = OPS[kind].family
        return family
    if main is None:
        return "shape"
    if any(each.name in REDUCTIONS for each in call.equations):
        return "reduction"
    if kind == "getitem" or main.name in ("gather", "slice", "dynamic_slice"):
        return "index"
    return "arithmetic" if main.name in (*ON_EACH_ELEMENT, "select_n", "dot_general") else "other"


def description_of(call: Call) -> str:
    note = call.note
    if note and note.module:
        op = layers.op_of(note, note.rank)
        return op.describe() if op else ""
    if note and "at" in note.options:
        return index_op(note.options["at"]).describe()
    if pool := call.first("reduce_window_max", "reduce_window_sum"):
        window, strides = (
            [n for n in pool.params[key] if n != 1] for key in ("window_dimensions", "window_strides")
        )
        return "×".join(map(str, window)) + "".join(f", stride {each}" for each in strides[:1])
    return ""


def is_plumbing(call: Call) -> bool:
    """A view or a cast. A reshape that flattens all but the batch is shown, as a reader looks for it."""
    if call.module:
        return False
    if (
        call.first("reshape")
        and call.inputs
        and len(call.outputs[0].aval.shape) <= 2 < len(call.inputs[0].aval.shape)
    ):
        return False
    adds_axes = call.name == "getitem" and call.note and not call.first("slice", "gather", "dynamic_slice")
    return main_equation(call) is None or bool(adds_axes) or call.name in ("split", "step", "unstack")
