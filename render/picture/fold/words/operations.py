"""What one imported layer is, in the same words whichever framework described it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.ir.norms import ROOT_MEAN_SQUARE
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.render.picture.fold.source_names import SourceNames
from modelviz.render.picture.fold.words.classes import class_title, without_model

_KINDS = {
    r"(fast)?(adaptive|global)av\w*pool\w*": "Global avg pool",
    r"(adaptive|global)maxpool\w*": "Global max pool",
    r"av\w*pool\w*": "Avg pool",
    r"maxpool\w*": "Max pool",
    r"\w*batchnorm\w*": "BatchNorm",
    r"\w*rmsnorm\w*": "RMSNorm",
    r"\w*layernorm\w*": "LayerNorm",
    r"\w*groupnorm\w*": "GroupNorm",
    r"\w*instancenorm\w*": "InstanceNorm",
    r"\w*gelu\w*": "GELU",
    r"relu": "ReLU",
    r"leakyrelu": "LeakyReLU",
    r"silu\w*": "SiLU",
    r"(lazy)?linear|(einsum)?dense|gemm": "Linear",
    r"\w*rotary\w*": "Rotary embedding",
    r"\w*(position|sinusoid)\w*(embed|encod)\w*": "Positional encoding",
    r"cat|concat|concatenate": "Concat",
    r"chunk|split|tensorsplit|unbind": "Split",
    r"matmul(wrapper)?|bmm|mm|baddbmm|einsum": "MatMul",
    r"interpolate|resize": "Resize",
    r"upsampl\w*": "Upsample",
    r"\w*layerscale(\dd)?": "LayerScale",
    r"var": "Variance",
    r"std": "Standard deviation",
    r"neg": "Negate",
    r"logsumexp": "Log-sum-exp",
    r"r?fft[2n]?": "FFT",
    r"ir?fft[2n]?": "Inverse FFT",
    r"log1p": "log(1 + x)",
    r"expm1": "exp(x) − 1",
    r"maxunpool\w*": "Max unpool",
    r"indexadd|scatteradd": "Sum by index",
    r"snake(\dd)?": "Snake",
    r"ge|gt|le|lt": "Threshold",
    r"abs": "Absolute value",
    r"(linalg)?(vector)?norm": "Vector norm",
    r"dot": "Dot product",
    r"setitem|indexput": "Assign",
    r"maskedscatter": "Insert",
    r"multinomial": "Sample",
    r"topk": "Top-k",
    r"sqrt": "Square root",
    r"cdist": "Distances",
    r"roll": "Cyclic shift",
    r"getitem": "Select",
    r"where": "Choose by mask",
    r"view|reshape": "Reshape",
    r"add": "Add",
    r"stack": "Stack",
    r"mul": "Multiply",
    r"r?sub": "Subtract",
    r"div": "Divide",
    r"detach": "Stop gradient",
    r"(new)?zeros(like)?": "Zeros",
    r"randn(like)?|normal": "Gaussian noise",
    r"grucell": "GRU cell",
    r"lstmcell": "LSTM cell",
}
_WITH_WEIGHTS = {"MatMul": "Linear", "Gather": "Embedding"}
"""What an ONNX op is when it has weights."""

_MOST_STEPS_FROM_QUERIES, _MOST_HEADS = 12, 128

_ACRONYMS = lazy_pattern(r"\b(lstm|gru|rnn|fft|elu|selu|glu|mse|nll|ctc|kl|l1)\b")


class Window(NamedTuple):
    """Of a convolution or a pool. What is 1 or not known is empty."""

    kernel: str = ""
    stride: str = ""
    dilation: str = ""
    is_depthwise: bool = False

    @property
    def is_pointwise(self) -> bool:
        return set(self.kernel.split("×")) == {"1"}

    @property
    def rate(self) -> int:
        """Its largest dilation."""
        return max(map(int, re.findall(r"\d+", self.dilation)), default=1)

    @property
    def reach(self) -> int:
        """How many steps a 1D window spans beyond its first."""
        return (int(self.kernel) - 1) * self.rate


def window_of(entry: NodeReport) -> Window:
    op, outputs = entry.node.op, entry.result.outputs
    if not (op.family == "pool" or (op.family == "weights" and "conv" in op.kind.lower())):
        return Window()
    return _window(op.kind.lower(), op.describe(), max(1, (outputs[0].rank or 3) - 2) if outputs else 1)


@lru_cache(maxsize=1024)
def _window(kind: str, options: str, axes: int) -> Window:
    if weight := re.match(r"\d+×\d+×([\d×]+)(,|$)(?! \d+ →)", options):  # ONNX gives the weight's shape
        kernel = weight[1]
    elif found := re.search(r"(?:kernel |kernel_shape=|pool |^(?=[\d×]+, \d+ →))([\d×]+)", options):
        kernel = found[1] if "×" in found[1] else "×".join([found[1]] * axes)
    else:
        kernel = ""
    window = Window(kernel, _step("stride", options), is_depthwise="depthwise" in f"{kind} {options}")
    # One tap can't be spread.
    return window if window.is_pointwise else window._replace(dilation=_step("dilation", options))


def heads_of(entry: NodeReport, report: Report) -> int | None:
    """Of an attention op, or of the softmax of attention that is written out."""
    node, _, result = entry
    if node.op.family == "attention":
        found = re.search(r"(\d+) heads", node.op.describe())
        return int(found[1]) if found else None
    is_a_softmax = node.op.kind == "Softmax" or (
        node.op.kind == "softmax" and node.op.describe() in ("dim=-1", "dim=3")
    )
    shape = result.outputs[0].shape or () if is_a_softmax else ()
    if len(shape) != 4 or not isinstance(shape[1], int):
        return None
    for _ in range(_MOST_STEPS_FROM_QUERIES):  # an axis that the queries had already is not that of heads
        if entry.node.op.family == "weights" or not entry.edges:
            break
        entry = report.nodes[entry.edges[0].source]
    queries = (entry.result.outputs[0].shape or ())[:-1] if entry.node.op.kind == "Linear" else ()
    if len(queries) == 2 and queries[1] == shape[1] != shape[2]:  # the tokens come before the heads
        return shape[2] if isinstance(shape[2], int) else None
    return None if queries[1:] == shape[1:3] or shape[1] > _MOST_HEADS else shape[1]


def is_causal(entry: NodeReport, report: Report, source: SourceNames) -> bool:
    """Whether it is a 1D convolution whose input is padded at the start by all that its window reaches back."""
    window = window_of(entry)
    if entry.node.op.family != "weights" or not window.kernel.isdigit() or window.stride or not entry.edges:
        return False
    pad = report.nodes[entry.edges[0].source]
    if pad.node.op.kind != "pad" or not pad.edges or not source.pads_only_the_start(pad.node.location):
        return False
    values = report.carried(pad.edges[0]), pad.result.outputs[0], entry.result.outputs[0]
    before, padded, after = ((value.shape or (0,))[-1] for value in values)
    return window.reach > 0 and before is not UNKNOWN and before == after and padded == before + window.reach


def is_cropped_to_the_past(
    entry: NodeReport, users: Sequence[NodeReport], report: Report, source: SourceNames
) -> bool:
    """Whether it is a 1D convolution that pads both ends by all that its window reaches, and then loses the end."""
    window = window_of(entry)
    if not window.kernel.isdigit() or window.stride or not entry.edges or len(users) != 1:
        return False
    (node, _, result), *_ = users
    values = report.carried(entry.edges[0]), entry.result.outputs[0], *result.outputs[:1]
    before, padded, *after = ((value.shape or (0,))[-1] for value in values)
    is_cropped = (
        window.reach > 0 and before is not UNKNOWN and padded == before + window.reach and after == [before]
    )
    return is_cropped and node.op.kind == "getitem" and source.keeps_the_start(node.location)


def cuts_patches(entry: NodeReport) -> bool:
    """Whether its stride is its kernel."""
    window = window_of(entry)
    return window.stride == f"stride {window.kernel.partition('×')[0]}"


def is_a_shift(entry: NodeReport) -> bool:
    """Whether it pads one end and crops the other."""
    return "pad" in entry.node.op.kind.lower() and bool(
        re.search(r"^shift$|1\W+-1\b", entry.node.op.describe())
    )


def _step(name: str, options: str) -> str:
    """
    >>> _step("stride", "32, stride 2×2"), _step("stride", "strides=1"), _step("dilation", "dilation 1×2")
    ('stride 2', '', 'dilation 1×2')
    """
    found = re.search(rf"{name}s?[ =]([\d×]+)", options)
    steps = found[1].split("×") if found else ["1"]
    return "" if set(steps) == {"1"} else f"{name} {steps[0] if len(set(steps)) == 1 else '×'.join(steps)}"


def operation_of(entry: NodeReport, model: str = "", with_options: bool = True) -> tuple[str, list[str]]:
    """A title such as `3×3 depthwise conv`, and the options that a paper would add."""
    name, window = _name(entry, model), window_of(entry) if with_options else Window()
    kernel = "1×1" if window.kernel == "1" and "conv" in name else window.kernel
    options = (
        re.findall(r"\d+ groups|\d+ layers|both ways|\d+ heads", entry.node.op.describe()) * with_options
    )
    units = (
        re.match(r"\d+ → (\d+)", entry.node.op.describe()) if entry.node.op.family == "recurrent" else None
    )
    notes = [
        f"{units[1]} units" if units and with_options else "",
        window.stride,
        window.dilation,
        *(each.replace("both ways", "bidirectional") for each in options),
    ]
    if entry.node.op.family == "weights":  # Keras keeps an activation in its layer
        own = re.search(r", (relu|silu|gelu|elu|sigmoid|tanh|softmax)$", entry.node.op.describe())
        notes[:0] = [known(own[1]) or own[1].capitalize().replace("Elu", "ELU")] if own else []
    if kernel and name.endswith(" pool") and set((entry.result.outputs[0].shape or ())[2:]) == {1}:
        return f"Global {name.lower()}", []
    if "×" in kernel:
        return f"{kernel} {name.lower()}", notes
    return (
        (f"1D {name.lower()}", [f"kernel {kernel}", *notes])
        if kernel
        else (name[:1].upper() + name[1:], notes)
    )


def of_experts(entry: NodeReport) -> tuple[str, list[str]] | None:
    """A router, or experts that a library keeps as one layer, with their numbers."""
    kind, (_, _, result) = entry.node.op.kind, entry
    counts = {param.shape[0] for param in result.params if param.shape}
    if len(counts) != 1 or not kind.endswith(("Router", "Experts")):
        return None
    (count,) = counts
    if kind.endswith("Experts"):
        return (f"{count} experts", []) if all(len(param.shape) > 1 for param in result.params) else None
    picked = (value.shape[-1] for value in result.outputs if value.shape and value.dtype == "i64")
    return "Router", [f"top {each} of {count}" for each in picked][:1]


def known(kind: str) -> str | None:
    """The usual word for a kind of layer, however a library spells it."""
    letters = re.sub(r"^ops\.|_", "", kind.lower())
    return next((word for pattern, word in _KINDS.items() if re.fullmatch(pattern, letters)), None)


def _name(entry: NodeReport, model: str) -> str:
    op, outputs = entry.node.op, entry.result.outputs
    kind, options = op.kind.removeprefix("ops."), op.describe()
    if op.family == "weights" and (kind in _WITH_WEIGHTS or re.fullmatch(r"\d+ → \d+", options)):
        return _WITH_WEIGHTS.get(kind, "Linear")
    family, own = without_model(kind, model)
    if (
        "conv" in family.lower()
        and own
        and "conv" not in "".join(own).lower()
        and not window_of(entry).kernel
    ):
        return known("".join(own)) or class_title("".join(own))  # only its model is called so
    if is_a_shift(entry):
        return "Shift"
    if kind == "pow" and options:
        return {"2": "square", "0.5": "square root"}.get(options, f"power {options}")
    if op.family == "weights" and "conv" in kind.lower():
        words = (
            word
            for word in ("causal", "depthwise", "separable", "transpose")
            if word in f"{kind} {options}".lower()
        )
        return " ".join([*words, "conv"]).replace("transpose", "transposed")
    kind = options if kind == "Activation" and options else kind
    kind = "max" if kind == "amax" else "RMSNorm" if options == ROOT_MEAN_SQUARE else kind
    if op.family == "reduction" and kind in ("mean", "max"):
        if len(entry.edges) == 2 and kind == "max":
            return "maximum"
        if outputs and outputs[0].rank == 0:
            return kind
        is_over_an_image = re.search(r"dim=[(\[]?(2, 3|-2, -1|-1, -2|1, 2)\b", options.replace("×", ", "))
        return f"Global {kind.replace('mean', 'avg')} pool" if is_over_an_image else f"{kind} pool"
    if word := known(kind):
        if word == "Positional encoding" and op.family == "weights" and entry.result.parameters != 0:
            return "Position embedding"
        is_global = "adaptive" not in kind.lower() or not outputs or (outputs[0].shape or (1,))[-1] == 1
        is_global = is_global or (outputs[0].rank == 2 and "1d" not in kind.lower())  # it also flattens
        return word if is_global else word.replace("Global", "Adaptive")
    is_two_words = re.fullmatch("([A-Z][a-z]{2,}){2}", kind) and op.family != "norm"
    if is_two_words or (
        len(kind) > 11 and kind[0].isupper()
    ):  # shorter ones, such as `Softmax`, are words already
        return class_title(kind, model)
    return _ACRONYMS.sub(
        lambda match: match[0].upper(),
        kind.removeprefix("scaled_dot_product_").removesuffix("_forward").replace("_", " "),
    )
