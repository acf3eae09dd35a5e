"""The log of a rehearsal: what the script did, in order, as plain numbers. The checks read nothing else."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

from modelviz.graphlib.base.diagnostics import Location, Related

At: TypeAlias = Location | None
Numbers: TypeAlias = frozenset[int]
BY_HAND = "hand-written update"
"""The kind of optimiser that stands for `p -= lr * p.grad`."""


class Pass(NamedTuple):
    """The script begins to read a `DataLoader`."""

    at: At
    number: int
    loader: int
    length: int | None = None
    names: tuple[str, ...] = ()
    """The variables that hold the loader."""
    is_shuffled: bool = False
    dataset: Hashable = None
    rows: Numbers | range = frozenset()
    """Those of `dataset` that it draws from, if that is known."""
    sampler_epoch: int | None = None
    made_at: At = None


class Batch(NamedTuple):
    within: int
    """The number of its pass."""
    fingerprint: int | None = None
    labels: tuple[int, ...] = ()
    labels_ahead: tuple[int, ...] = ()
    """For the first batch of a loader that keeps its order: the labels at even steps through the data set."""


class FrozenNorm(NamedTuple):
    """A batch norm that updates its statistics."""

    layer: int
    is_frozen: bool
    weight: float
    mean: float


class Forward(NamedTuple):
    """The call of an outermost module."""

    at: At
    number: int
    model: str
    has_gradient: bool = True
    is_training: bool = True
    within: int | None = None
    live: int = 0
    """How many dropouts and batch norms acted as in training."""
    idle: int = 0
    """And how many as in evaluation."""
    is_trainable: bool = True
    """None of its weights is frozen."""
    norms: tuple[FrozenNorm, ...] = ()
    spread: float | None = None
    """The standard deviation of its input, if that is data."""
    rank: int = 0
    alias: tuple[str, str] | None = None
    """It is called as a target network by the first name, and also has the second."""
    site: Hashable = None
    """The same for two calls that were reached through the same lines."""
    data: int | None = None
    """The fingerprint of its inputs."""


class Differentiated(NamedTuple):
    """A gradient reaches the result of a call, by `backward` or by `autograd.grad`."""

    call: int


class Scored(NamedTuple):
    """Results of these calls are read as predictions."""

    calls: Numbers
    is_compared: bool = True
    """With labels, by a loss or by `==`."""
    has_gradient: bool = False


class Read(NamedTuple):
    """Something that was computed from these calls leaves PyTorch, as by `item()`."""

    calls: Numbers


class Loss(NamedTuple):
    """The call of one of PyTorch's loss functions."""

    at: At
    number: int
    kind: str
    value: float | None = None
    has_gradient: bool = True
    is_mean: bool = True
    labels: tuple[int, ...] = ()
    shift: int | None = None
    """How many positions ahead of the model's input tokens the labels are."""
    is_causal: bool = False
    padding: tuple[int, float] | None = None
    """A label that only ends rows and that counts, with its share of the labels."""
    bootstraps: bool = False
    """Its target is a reward plus the same model's prediction, with a gradient."""


class Backward(NamedTuple):
    at: At
    site: Hashable = None
    """The same for two calls that were reached through the same lines."""
    value: float | None = None
    fed: Numbers = frozenset()
    """The optimisers whose weights got a gradient."""
    kept: Numbers = frozenset()
    """Those whose weights still had an earlier one."""
    moved: Numbers = frozenset()
    """Those whose weights have changed since the last one."""
    calls: Numbers = frozenset()
    constant: Numbers = frozenset()
    """The losses that were added to this one without a gradient."""
    dropped: Numbers = frozenset()
    """Those that were made since the last one, and freed unread."""
    in_step: bool = False
    graphs: int = 0
    """How many earlier steps' losses the script still holds with their graphs."""
    kept_at: At = None
    scale: float = 1.0


class BackwardFailed(NamedTuple):
    at: At
    reason: str
    calls: Numbers = frozenset()


class NotFinite(NamedTuple):
    """A call made NaN or infinity out of finite numbers. That matters only if it reaches the loss or a step."""

    at: At
    what: str
    bad: int
    size: int


class Made(NamedTuple):
    """An optimiser is made."""

    at: At
    optimiser: int
    kind: str
    rate: float | None = None
    replaces: int | None = None
    """An earlier one with running averages, whose weights it takes just as that left them."""


class Step(NamedTuple):
    at: At
    optimiser: int
    rate: float | None = None
    norm: float | None = None
    """Of the gradients. None if there are none."""
    is_rescaled: bool = False
    """They were changed after the last backward pass."""


class Clip(NamedTuple):
    at: At
    limit: float
    norm: float | None = None
    is_spent: bool = False
    scale: float = 1.0


class Unscale(NamedTuple):
    at: At


class Schedule(NamedTuple):
    """A scheduler is made."""

    at: At
    number: int
    optimiser: int | None
    kind: str
    gamma: float = 1.0
    every: int | None = None
    milestones: tuple[int, ...] = ()
    period: int | None = None
    mode: str | None = None


class Tick(NamedTuple):
    """A scheduler steps."""

    at: At
    schedule: int
    within: int | None = None
    given: float | None = None
    text: str = ""
    """Its argument, as the script spells it."""


class Freeze(NamedTuple):
    """Something like `requires_grad = False` was set where it has no effect, and then these weights trained."""

    at: At
    attribute: str
    weights: int


class Snapshot(NamedTuple):
    """A `state_dict()` is kept for later, uncopied, while the weights take a step."""

    at: At
    name: str
    step: int


class Unheld(NamedTuple):
    """Parts of a model got gradients, and were in no optimiser by the end."""

    at: At
    parts: tuple[str, ...]
    weights: int
    places: tuple[Related, ...] = ()


class End(NamedTuple):
    is_whole: bool = False
    """The script ran to its end."""
    adds_groups: bool = False
    """Its source calls `add_param_group`, or makes an optimiser further down."""
    steps_schedule: bool = False
    """Its source seems to step a scheduler."""
    has_failed: bool = False


Event: TypeAlias = (
    Pass
    | Batch
    | Forward
    | Differentiated
    | Scored
    | Read
    | Loss
    | Backward
    | BackwardFailed
    | NotFinite
    | Made
    | Step
    | Clip
    | Unscale
    | Schedule
    | Tick
    | Freeze
    | Snapshot
    | Unheld
    | End
)
E = TypeVar("E")


class Log(list[Event]):
    def of(self, kind: type[E]) -> list[E]:
        return [event for event in self if isinstance(event, kind)]

    @property
    def end(self) -> End:
        return next(iter(self.of(End)), End())

    def rounds(self, optimiser: int) -> Iterator[tuple[list[Backward], Step]]:
        """Each of its steps, with the backward passes that fed it since the step before."""
        passes: list[Backward] = []
        for event in self:
            if isinstance(event, Backward) and optimiser in event.fed:
                passes.append(event)
            elif isinstance(event, Step) and event.optimiser == optimiser:
                yield passes, event
                passes = []

    def trained(self) -> list[Forward]:
        """The calls that led to a backward pass."""
        numbers = {number for event in self.of(Backward) for number in event.calls}
        return [each for each in self.of(Forward) if each.number in numbers and each.has_gradient]

    def epochs(self) -> list[Pass]:
        """The passes that fed training."""
        numbers = {each.within for each in self.trained()}
        return [each for each in self.of(Pass) if each.number in numbers]

    def evaluated(self) -> list[Forward]:
        """The calls of a trained model whose results are scored, and teach it nothing."""
        epochs = {each.number for each in self.epochs()}
        read = {number for event in self.of(Scored) for number in event.calls}
        scores = [event for event in self.of(Scored) if event.is_compared]
        compared = {number for event in scores if not event.has_gradient for number in event.calls}
        batches = grouped(self.of(Batch), lambda batch: batch.within)
        with_a_graph = self._outside_steps() & {number for event in scores for number in event.calls}

        def is_evaluation(call: Forward) -> bool:
            if call.number in (with_a_graph if call.has_gradient else compared):
                return True
            is_apart = call.within is not None and call.within not in epochs
            return is_apart and call.number in read and len(batches.get(call.within, ())) > call.has_gradient

        return list(filter(is_evaluation, self._untaught()))

    def sampled(self) -> list[Forward]:
        """The calls for which a model is put in eval mode, scored or not.

        A line that runs before the first step is collecting experience. So is one that follows every step, unless it
        lies between the epochs of a `DataLoader`.
        """
        models = {each.model for each in self.trained() if each.is_training}
        calls = (each for each in self._untaught() if each.model in models and not each.is_training)
        steps, epochs = self._steps_before(), {each.number for each in self.epochs()}
        found = []
        for group in grouped(calls, lambda call: call.site).values():
            times = {steps[call.number] for call in group}
            follows_every_step = len(times) > 3 and max(times) - min(times) < len(times)
            is_between_epochs = bool(epochs) and group[0].within not in epochs
            if 0 not in times and (is_between_epochs or not follows_every_step):
                found += group
        return found

    def repeats(self) -> set[int]:
        """The calls that get the very inputs of the model's training call before or after them."""
        trained, found = {each.number for each in self.trained()}, set()
        for calls in self.of(Forward), self.of(Forward)[::-1]:
            latest: dict[str, int | None] = {}
            for call in calls:
                if call.number in trained:
                    latest[call.model] = call.data
                elif call.data is not None and call.data == latest.get(call.model):
                    found.add(call.number)
        return found

    def rounds_of_validation(self) -> int:
        """How often several steps were followed by an evaluation. With no `DataLoader`, those are the epochs."""
        steps, repeats = self._steps_before(), self.repeats()
        times = sorted({0, *(steps[call.number] for call in self.evaluated() if call.number not in repeats)})
        optimisers = len({step.optimiser for step in self.of(Step)})
        return sum(later - earlier > optimisers for earlier, later in pairwise(times))

    def _untaught(self) -> list[Forward]:
        """The calls of a trained model that led to no backward pass."""
        taught = {number for event in self.of(Backward) for number in event.calls}
        models = {each.model for each in self.trained()}
        return [each for each in self.of(Forward) if each.model in models and each.number not in taught]

    def _outside_steps(self) -> set[int]:
        """The calls whose results are read, and which are no part of a step, although they may build a graph.

        That leaves out a batch that the loop skips, an attack that takes `autograd.grad`, a second look at the
        training batch, and whatever is computed between a training call and its backward pass.
        """
        trained = self.trained()
        numbers, sites = (
            {each.number for each in trained},
            {(each.site, each.is_training) for each in trained},
        )
        found, is_in_a_step, repeats = set(), False, self.repeats()
        for event in self:
            if isinstance(event, Backward):
                is_in_a_step = False
            elif isinstance(event, Forward):
                is_in_a_step |= event.number in numbers
                is_a_repeat = event.is_training and event.number in repeats
                if not (is_in_a_step or is_a_repeat or (event.site, event.is_training) in sites):
                    found.add(event.number)
        read = {number for event in self.of(Read) for number in event.calls}
        return (found & read) - {event.call for event in self.of(Differentiated)}

    def _steps_before(self) -> dict[int, int]:
        """For each call."""
        found, steps = {}, 0
        for event in self:
            steps += isinstance(event, Step)
            if isinstance(event, Forward):
                found[event.number] = steps
        return found


def grouped(events: Iterable[E], key: Callable[[E], Hashable]) -> dict[Hashable, list[E]]:
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return dict(groups)
