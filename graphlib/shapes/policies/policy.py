"""A framework's rules as data. Op rules ask the policy; they never test a framework's name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.tensor import Tensor


class Rule(NamedTuple):
    """Which dtypes an op takes, and which it gives."""

    accepts: frozenset[str] = dtypes.NUMBERS
    """Judged on the promoted dtype, or on every input if `each`."""
    gives: Callable[[str], DType] | str | None = None
    """A fixed dtype, or a function of the promoted one. None keeps it."""
    mixing: Literal["promote", "equal", "equal-or-half", "weights", "input"] = "promote"
    """How inputs and weights combine. `equal-or-half` also lets half floats meet f32 weights.
    `weights` and `input` compute in that one's dtype, whatever the other's is."""
    each: bool = False


class Policy(NamedTuple):
    name: str
    channels: Literal["first", "last"]
    truth: str
    index_dtype: str
    """The dtype of the indices that ops give."""
    integer_scalar: str
    promote: Callable[[Sequence[Tensor]], DType]
    rules: Mapping[str, Rule]
    """By an op's kind, or else by its `dtype_rule`."""
    indices: Mapping[str, frozenset[str]] = {}
    """The dtypes that an op takes as indices, where that is not every integer."""
    suggested_index: str = "u32"
    one_hot: str = "u8"
    least_dense_rank: int = 2
    same_padding_with_strides: bool = True
    pool_padding_within_half: bool = False
    adaptive_pools_enlarge: bool = False
    transposed_fills_stride: bool = True
    """A transposed conv pads its output up to size*stride, and explicit pairs add to it."""
    where_broadcasts_all: bool = False
    """Otherwise `select` keeps the predicate's shape."""
    take_along_axis_broadcasts: bool = False
    squeeze_skips_larger: bool = False
    scalars_have_an_axis: bool = False
    """A scalar can be reduced or sorted along axis 0 or -1."""
    integer_casts_cut_gradient: bool = False
    instance_norm_has_weights: bool = True
    recurrent_biases: Mapping[str, int] = {"lstm": 4, "gru": 4, "rnn": 1}
    """Bias vectors in each recurrent op."""
    bidirectional_shares: bool = True
    rounds_towards_zero: bool = True
    """In `quotient` and `remainder`, as in C. Then `round` also takes a half away from zero, and not to the even."""
    hard_sigmoid: tuple[float, float] = (0.2, 0.2)
    """Its slope and its offset."""
    median_averages: bool = True
    same_padding_counts: bool = True
    """In the mean of an average pool."""
    resizes_as_pytorch: bool = False
    """`nearest` measures from a pixel's corner and not its centre, and `bicubic` has a sharper kernel."""
    other_meanings: Mapping[str, str] = {}
    """For an op whose name means something else in this framework, our op that does what the framework's does."""

    def scalar(self, number: float) -> Tensor:
        """A bare number as a tensor."""
        if isinstance(number, float):
            return Tensor("f32", (), weak=True)
        return Tensor(
            self.truth if isinstance(number, bool) else self.integer_scalar, (), (number,), weak=True
        )
