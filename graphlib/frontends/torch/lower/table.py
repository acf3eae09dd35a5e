"""The table of lowerings, and what a lowering is written with.

A rule takes the call, and then the arguments of PyTorch's function, in PyTorch's order and by its names. Two things
follow from that signature, so that a rule is safe in the cases that its author didn't think of:

- A call with an argument of another type than the annotation says has no lowering.
- A call with an argument that the rule doesn't name has a lowering that is not exact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from inspect import Parameter, signature
from types import UnionType
from typing import Any, NamedTuple, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import Given, NoRule, Operand, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ops.expected import HasShape
from modelviz.graphlib.ops.unnamed import AlsoReads, Elementwise, Shaped
from modelviz.graphlib.shapes import signs
from modelviz.graphlib.shapes.sizes import Expr, Size


class Array:
    """A tensor among a call's arguments, with sizes that may be formulas."""

    __slots__ = ("given", "value", "shape", "rank", "dtype", "is_own")

    def __init__(self, call: Invocation, value: Value, shape: Sequence[Size]) -> None:
        self.given = Given(call.values.index(value))
        self.value = value
        self.shape = tuple(shape)
        self.rank = len(shape)
        self.dtype = value.dtype
        self.is_own = value.weight is not None and value.source is None
        """It is a weight of the layer that makes the call, so our op holds it too, and takes no input for it."""

    def axis(self, dim: int) -> int:
        """Where `dim` points, counted from the front."""
        require(-self.rank <= dim < self.rank)
        return dim % self.rank


class AxisOf(NamedTuple):
    """A size that is that of an argument's axis, or a multiple of it."""

    x: Array
    axis: int
    times: int = 1


def size_of(item: Size | AxisOf) -> Size:
    return item.x.shape[item.axis] * item.times if isinstance(item, AxisOf) else item


class TrialFloat(float):
    """A float that was worked out from a named size, such as `seq ** -0.5`. It holds only for one run."""


Result: TypeAlias = Step | Array
Term: TypeAlias = Array | float | Expr
"""A tensor or a bare number."""
Sizes: TypeAlias = Size | Sequence[Size]
Dims: TypeAlias = int | Sequence[int]
Rule: TypeAlias = Callable[..., Result | Sequence[Result]]
"""It gives the call's outputs, or raises `NoRule`."""

_R = TypeVar("_R", bound=Rule)

LOWERINGS: dict[str, Rule] = {}
"""By the name of the function. The form that works in place shares it."""
MULTIPLYING: set[Rule] = set()
"""The rules whose ops count multiply-adds."""

_OTHER_NAMES = {
    "x": ("input", "self", "tensor", "data", "x1", "A"),
    "other": ("exponent", "mat2", "vec", "vec2", "x2", "tensor", "src"),
    "a": ("mat1", "batch1", "mat"),
    "b": ("mat2", "batch2", "vec"),
    "dim": ("axis", "dims", "dimension"),
    "keepdim": ("keepdims",),
    "p": ("ord",),
    "size": ("shape", "dims", "repeats"),
    "parts": ("split_size_or_sections", "split_size", "split_sizes", "chunks"),
}
_CHANGE_NO_VALUE = names(
    "out inplace device layout requires_grad pin_memory memory_format non_blocking generator _stacklevel "
    "cudnn_enable sparse sparse_grad scale_grad_by_freq"
)


def lowers(names: str | Iterable[str], multiplies: bool = False) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        LOWERINGS.update(dict.fromkeys(names.split() if isinstance(names, str) else names, rule))
        MULTIPLYING.update([rule] * multiplies)
        return rule

    return register


class _Accepted(NamedTuple):
    """What an annotation accepts: an instance of one of `classes`, or a list of what `items` accepts."""

    classes: tuple[type, ...]
    items: _Accepted | None

    def holds(self, item: object) -> bool:
        if isinstance(item, self.classes):
            return True
        return self.items is not None and isinstance(item, list | tuple) and all(map(self.items.holds, item))


def _accepted(hint: Any) -> _Accepted:
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    classes = [object if each is Any else each for each in choices if not get_origin(each)]
    items = next((_accepted(get_args(each)[0]) for each in choices if get_origin(each)), None)
    return _Accepted((*classes, int) if float in classes else tuple(classes), items)


class _Parameter(NamedTuple):
    keywords: tuple[str, ...]
    accepted: _Accepted
    default: Any
    kind: Any


@cache
def _parameters_of(rule: Rule) -> list[_Parameter]:
    hints, (_, *given) = get_type_hints(rule), signature(rule).parameters.values()
    return [
        _Parameter(
            (each.name, *_OTHER_NAMES.get(each.name, ())),
            _accepted(hints[each.name]),
            None if each.default is each.empty else each.default,
            each.kind,
        )
        for each in given
    ]


def apply_rule(rule: Rule, call: Invocation) -> list[Result]:
    left, keywords = list(call.args), dict(call.kwargs)
    if "size_average" in keywords:
        _update_reduction(keywords)
    ordered, named = _take_arguments(rule, left, keywords)
    returned = rule(call, *ordered, **named)
    results = [returned] if isinstance(returned, Step | Array) else list(returned)
    left += [item for key, item in keywords.items() if key not in _CHANGE_NO_VALUE]
    if all(item is None for item in left):
        return results
    return [inexact(each, *(item for item in leaves(left) if isinstance(item, Array))) for each in results]


def _take_arguments(rule: Rule, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Moves what `rule` takes out of `args` and `kwargs`. As in PyTorch, None asks for the default."""
    ordered: list[Any] = []
    named = {}
    for keywords, accepted, default, kind in _parameters_of(rule):
        if kind is Parameter.VAR_POSITIONAL:
            require(all(map(accepted.holds, args)))
            ordered += args
            args.clear()
            continue
        if args and kind is not Parameter.KEYWORD_ONLY:
            item = args.pop(0)
        else:
            item = next((kwargs.pop(name) for name in keywords if name in kwargs), None) if kwargs else None
        item = default if item is None else item
        require(accepted.holds(item))
        if kind is Parameter.KEYWORD_ONLY:
            named[keywords[0]] = item
        else:
            ordered.append(item)
    return ordered, named


def _update_reduction(keywords: dict[str, Any]) -> None:
    """A loss's `size_average` and `reduce` are older ways to give its `reduction`."""
    averages, reduces = keywords.pop("size_average"), keywords.pop("reduce", None)
    if averages is not None or reduces is not None:
        keywords["reduction"] = "none" if reduces is False else "sum" if averages is False else "mean"


def require(condition: object) -> None:
    if not condition:
        raise NoRule


def step(kind: type[Op], *inputs: Result | Term | None, **options: object) -> Step:
    return Step(kind.made_of(options), tuple(map(_operand, inputs)))


def expect(call: Invocation, kind: type[Op], *inputs: Result, **options: object) -> None:
    """Say that the function asks this of its arguments too. It matters only where PyTorch may have refused them."""
    if call.has_failed:
        call.expected.append(step(kind, *inputs, **options))


def expect_shape(
    call: Invocation,
    what: str,
    x: Array,
    shape: Sequence[Size | AxisOf],
    why: str = "",
    help: str | None = None,
) -> None:
    others = [each.x for each in shape if isinstance(each, AxisOf)]
    sources = [(others.index(each.x), each.axis) if isinstance(each, AxisOf) else None for each in shape]
    sizes = list(map(size_of, shape))
    expect(call, HasShape, x, *others, what=what, shape=sizes, sources=sources, why=why, help=help)


def _operand(item: Result | Term | None) -> Operand:
    if isinstance(item, Array):
        return item.given
    if not isinstance(item, Expr):
        return item
    if not signs.never_negative(item):
        return inexact(step(ops.Constant, dtype="i64"))
    return step(ops.Sum, step(ops.Constant, shape=(item,), dtype="i64", value=1))


plus = partial(step, ops.Add)
minus = partial(step, ops.Subtract)
times = partial(step, ops.Multiply)
over = partial(step, ops.Divide)


def scaled(x: Result, factor: Term) -> Result:
    return x if factor == 1 else times(x, factor)


def inexact(x: Result, *also_read: Result | None) -> Step:
    """`x` has the call's shape and axes, but not its values. Those depend on the tensors `also_read` too."""
    others = [each for each in also_read if each is not None]
    return (x if isinstance(x, Step) and not others else step(AlsoReads, x, *others))._replace(exact=False)


def exact_if(condition: object, x: Result) -> Result:
    return x if condition else inexact(x)


def holding(layer: Result, *weights: Array | None) -> Result:
    """`layer` has weights of its own, which stand for `weights` unless those are computed or passed in."""
    foreign = [each for each in weights if each and not each.is_own]
    return inexact(layer, *foreign) if foreign else layer


def elementwise(*inputs: object) -> Step:
    """A function of each element that we have no op for."""
    return inexact(step(Elementwise, *(each for each in inputs if isinstance(each, Array | Step))))


def shaped(
    x: Result, shape: Sequence[Size], kept: Iterable[int | None], *others: Result | None, **options: Size
) -> Step:
    """A call that we have no op for. `kept` gives the axis of `x` that each of the result's first axes still is."""
    axes = (*kept, *[None] * len(shape))[: len(shape)]
    return inexact(step(Shaped, x, *filter(None, others), shape=tuple(shape), kept=axes, **options))


def as_dtype(x: Array, call: Invocation, dtype: object) -> Result:
    """`x` in the call's `dtype`, where that is given."""
    wanted = call.outputs[0].dtype if dtype is not None and call.outputs else x.dtype
    return x if wanted == x.dtype else step(ops.AsType, x, dtype=wanted)


def on_a_batch(kind: type[Op], x: Array, spatial: int, **options: object) -> Step:
    """PyTorch also takes one image alone, where our ops want a batch."""
    if x.rank != spatial + 1:
        return step(kind, x, **options)
    return step(ops.Squeeze, step(kind, step(ops.NewAxis, x, axis=0), **options), axes=(0,))


def repeated(x: Result, rank: int, axis: int, count: Size) -> Result:
    """Each entry along `axis`, so many times in a row."""
    if count == 1:
        return x
    copies = step(
        ops.Tile, step(ops.NewAxis, x, axis=axis + 1), repetitions=(count, *[1] * (rank - axis - 1))
    )
    return step(ops.Flatten, copies, axes=(axis, axis + 1))


def with_size(shape: Sequence[Size], axis: int, size: Size) -> list[Size]:
    changed = list(shape)
    changed[axis] = size
    return changed


def listed(*given: Any) -> tuple[Any, ...]:
    """An option that may be one item, a list, or several arguments, as in `view((2, 3))` and `view(2, 3)`."""
    return tuple(leaves(given))


def per_axis(option: Any, count: int) -> list[Any]:
    """An option such as `stride`, which is one number or one for each axis."""
    items = listed(option)
    require(len(items) in (1, count))
    return list(items) * (count // len(items))


def short(items: Sequence[Any]) -> Any:
    """One size in place of the same one for each axis."""
    return items[0] if len(set(items)) == 1 else tuple(items)


def in_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(count) for pattern in patterns for count in (1, 2, 3)]


def spatial_axes(call: Invocation) -> int:
    """The 2 of `conv2d`."""
    return int(next(letter for letter in call.name if letter.isdigit()))


def is_functional(call: Invocation) -> bool:
    """Whether it is of `torch.nn.functional`. Some functions of `torch` have the same name and other arguments."""
    return getattr(call.function, "__module__", None) == "torch.nn.functional"


def is_in_eval_mode(call: Invocation) -> bool:
    modules: Sequence[object] = call.node.modules if call.node else ()
    return bool(modules) and not getattr(modules[0], "training", True)
