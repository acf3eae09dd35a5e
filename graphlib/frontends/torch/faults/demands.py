"""What a function of PyTorch's asks of its arguments beyond what our op asks, and so no lowering can say.

Our convolution takes any number of spatial axes, for one, and `conv2d` only two. Each function here runs before the
lowering. It gives the result to go on with after a fault, if it knows one.
"""

from __future__ import annotations

from typing import Any

from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.torch.call_check import CallCheck
from modelviz.graphlib.frontends.torch.lower.table import Array
from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import require_within
from modelviz.graphlib.rules.weights import check_declared
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor, spell


def _given(c: CallCheck, item: Any) -> Tensor:
    x = c.inputs[item.given.slot] if isinstance(item, Array) else None
    if x is None or x.rank is None:
        raise NoRule
    return x


def _require_shape(c: CallCheck, what: str, x: Tensor, wanted: Dims, help: str | None, why: str = "") -> None:
    message = f"{what} must be {spell(wanted)}{why}, got {spell(x.dims)}"
    if len(x.dims) != len(wanted):
        c.error("size-mismatch", message, help)
    for got, dim in zip(x.dims, wanted):
        c.fits(got, dim, message, help)


def nothing_more(c: CallCheck) -> None:
    pass


def an_image(c: CallCheck) -> Dims | None:
    x, name = _given(c, c.call.get(0, "input")), c.call.name
    count, filters = int(next(filter(str.isdigit, name))), LOST
    if name.startswith("conv"):
        weight = _given(c, c.call.get(1, "weight"))
        if weight.rank != count + 2:
            raise NoRule
        filters = LOST if "transpose" in name else c.dim(weight.dims[0].size, "filters")
    if x.rank == count + 1:
        c.remark = f"; {x} is read as one sample, with no batch axis"
    else:
        windows.image(c, x, None, count)
    return (LOST, filters, *[LOST] * count)


def enough_values(c: CallCheck) -> Dims:
    x = _given(c, c.call.get(0, "input"))
    others = sizes.product(dim.size for at, dim in enumerate(x.dims) if at != 1)
    if c.call.get(5, "training") and len(x.dims) > 1 and others == 1:
        message = f"in training, each channel needs more than one value, but the input is {x}"
        c.error(
            "size-mismatch", message, "use a larger batch, or put the model in .eval() mode", dims=x.dims[:1]
        )
    return x.dims


def matrices(c: CallCheck) -> None:
    rank = 3 if "bmm" in c.call.name else 2
    for x in filter(None, c.inputs[-2:]):
        c.rank(x, rank, rank, what="each matrix", help="torch.matmul takes any number")


def room_in_place(c: CallCheck) -> Dims | None:
    x, *others = filter(None, c.inputs)
    if c.call.name == c.call.stem or not others:
        return None
    dims = shapes.broadcast(c, x.dims, *(other.dims for other in others))
    if not c.faults and (
        len(dims) != len(x.dims) or not all(c.equal(a.size, b.size) for a, b in zip(dims, x.dims))
    ):
        help = "use the form that is not in place, as in x = x + y"
        c.error("broadcast", f"in place, {x} can't grow to take {others[0]}", help)
    return (LOST,) * len(dims)


def a_list_of_indices(c: CallCheck) -> None:
    c.rank(_given(c, c.call.get(2, "index")), 0, 1, what="the index")


def fitting_indices(c: CallCheck) -> None:
    """Constant indices and masks, as far as each item of the index plainly stands for one axis."""
    x, items = _given(c, c.call.args[0]), c.call.args[1]
    for at, (dim, item) in enumerate(zip(x.dims, items if isinstance(items, tuple) else (items,))):
        if isinstance(item, Array) and item.dtype == "bool":
            mask = _given(c, item)
            for axis, (got, wanted) in enumerate(zip(mask.dims, x.dims[at:]), at):
                c.fits(got, wanted, f"the mask {mask} doesn't fit {x}: axis {axis} is {got} against {wanted}")
            break
        if isinstance(item, Array):
            require_within(c, _given(c, item), dim.size, f"axis {at} of {x}")
        elif not isinstance(item, int | slice):
            break
    if not c.faults:
        raise NoRule


def a_mask_for_scores(c: CallCheck) -> Dims | None:
    query, mask = _given(c, c.call.get(0, "query")), c.call.get(3, "attn_mask")
    if mask and mask.dtype not in ("bool", "f32", query.dtype):
        x, wanted = _given(c, mask), query.dtype if mask.dtype in dtypes.FLOATS else "bool"
        c.error("dtype", f"attn_mask must be bool or {query.dtype}, got {x}", dtype_of=x, wanted=[wanted])
    return (*query.dims[:-1], *_given(c, c.call.get(2, "value")).dims[-1:])


def projections_and_masks(c: CallCheck) -> Dims:
    """`nn.MultiheadAttention` has put the sequence axis first by now. Our op sizes its weights by its inputs."""
    call = c.call
    query, key, value = (_given(c, each) for each in call.args[:3])
    width, heads = call.args[3:5]
    if query.rank not in (2, 3) or not query.rank == key.rank == value.rank:
        raise NoRule
    is_batch_first = getattr(call.module, "batch_first", True)
    for x, letter, option in (query, "q", "embed_dim"), (key, "k", "kdim"), (value, "v", "vdim"):
        weight = call.kwargs.get(f"{letter}_proj_weight")
        shown = x._replace(dims=(*x.dims[1::-1], *x.dims[2:])) if is_batch_first and x.rank == 3 else x
        check_declared(c, shown, x.dims[-1], weight.shape[-1] if weight and weight.rank else width, option)
        weights = weight or call.args[5] or x
        if x.dtype != weights.dtype:
            message = f"the input is {x.dtype}, but the weights are {weights.dtype}"
            c.error("dtype-mismatch", message, dtype_of=x, wanted=[weights.dtype])
    layout = "it reads [sequence, batch, features]; if the batch comes first, set batch_first=True"
    help, batch = None if is_batch_first else layout, query.dims[1:-1]
    c.fits(
        key.dims[0],
        value.dims[0],
        f"the key's length is {key.dims[0]}, but the value's is {value.dims[0]}",
        help,
    )
    for got, wanted in zip(key.dims[1:-1], batch):
        c.fits(got, wanted, f"the key's batch is {got}, but the query's is {wanted}", help)
    if mask := call.kwargs.get("key_padding_mask"):
        _require_shape(c, "key_padding_mask", _given(c, mask), (*batch, key.dims[0]), help)
    if mask := call.kwargs.get("attn_mask"):
        stacked = [c.derived(heads * sizes.product(dim.size for dim in batch), batch)] * (mask.rank == 3)
        _require_shape(c, "attn_mask", _given(c, mask), (*stacked, query.dims[0], key.dims[0]), help)
    if not c.faults:
        raise NoRule
    return (*query.dims[:-1], c.dim(width, "embed_dim"))


def stacked_states(c: CallCheck) -> None:
    """`nn.RNN`, `nn.GRU` and `nn.LSTM` take the states of all their layers and directions in one tensor."""
    rnn, x, given = c.call.module, _given(c, c.call.args[0]), c.call.args[1]
    layout = "[batch, sequence, features]" if rnn.batch_first else "[sequence, batch, features]"
    if not c.rank(x, 2, 3, layout):
        return
    check_declared(c, x, x.dims[-1], rnn.input_size, "input_size")
    states = [] if given is None else [given] if isinstance(given, Array) else list(given)
    dtype = c.call.values[-1].dtype
    for each in (each for each in (x, *(_given(c, state) for state in states)) if each.dtype != dtype):
        what = "the input" if each is x else "the initial state"
        c.error(
            "dtype-mismatch",
            f"{what} is {each.dtype}, but the weights are {dtype}",
            dtype_of=each,
            wanted=[dtype],
        )
    if states and isinstance(given, Array) == (rnn.mode == "LSTM"):
        wanted = "a pair of tensors, (h_0, c_0)" if rnn.mode == "LSTM" else "one tensor"
        c.error("input-count", f"the initial state must be {wanted}")
    layers = Dim((1 + rnn.bidirectional) * rnn.num_layers)
    packed = [Dim(c.call.kwargs["batch"])] if c.call.kwargs else []
    batch = [x.dims[not rnn.batch_first]] if x.rank == 3 else packed
    for state, width in zip(states, (rnn.proj_size or rnn.hidden_size, rnn.hidden_size)):
        is_swapped = bool(batch) and state.shape[:2] == (batch[0].size, layers.size)
        help = "swap its first two axes; batch_first doesn't apply to the state" if is_swapped else None
        why = " (layers × directions, batch, hidden_size)" if batch else " (layers × directions, hidden_size)"
        _require_shape(c, "the initial state", _given(c, state), (layers, *batch, Dim(width)), help, why)
    if not c.faults:
        raise NoRule
