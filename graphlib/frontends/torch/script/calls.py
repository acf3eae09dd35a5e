"""Logs a script's calls of models and losses, and follows their results as far as `backward`."""

from __future__ import annotations

import linecache
import re
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import home_of, users_line
from modelviz.graphlib.frontends.torch.script.events import (
    At,
    Backward,
    Differentiated,
    Forward,
    FrozenNorm,
    Log,
    Loss,
    NotFinite,
    Numbers,
    Read,
    Scored,
)
from modelviz.graphlib.frontends.torch.script.loaders import Loaders
from modelviz.graphlib.frontends.torch.script.measures import (
    aside,
    fingerprint,
    labels_of,
    not_finite,
    padding_of,
    sample,
    shift_of,
)
from modelviz.graphlib.frontends.torch.script.tape import Entry, Tape, Taped, users_frames
from modelviz.graphlib.frontends.torch.tensors import name_of, names, tensors_in

_LOSSES = {name for name in dir(nn.functional) if name.endswith("_loss") or "cross_entropy" in name} | {
    "kl_div"
}
_STEEP = names("sqrt rsqrt pow acos asin atanh atan2 std log log2 log10 log1p div exp")
_RISKY = (
    _STEEP | _LOSSES | names("softmax log_softmax var mean reciprocal logit multi_head_attention_forward")
)
_READINGS = {"argmax", "max", "topk", "sigmoid", "softmax", "numpy", "tolist", "item", "gt", "round", "sub"}
_EXITS = {"item", "tolist", "numpy", "array", "__float__", "__int__", "__bool__", "format", "repr"}
_SUMS = {"add", "add_", "sub", "sub_"}
_LINEAR = {*_SUMS, "mul", "div", "neg", "mean", "sum", "to", "float", "clone", "detach"}
_TARGET = re.compile(r"(\w*(?:target|teacher|ema_|_ema)\w*)\(")
_MOST_CALLS, _CLOSE_LOOKS = 256, 4


@dataclass
class _Call:
    """What has happened so far inside the module that is running."""

    number: int
    live: int = 0
    idle: int = 0
    norms: list[FrozenNorm] = field(default_factory=list)
    loss: int | None = None

    def saw_a_mode(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        """For a function that is told whether the model is training."""
        is_norm = name == "batch_norm" and len(args) > 1 and args[1] is not None
        if is_norm or ("dropout" in name and kwargs.get("p")):
            self.live += bool(kwargs["training"])
            self.idle += not kwargs["training"]
        weight = kwargs.get("weight") if is_norm and kwargs["training"] else None
        if weight is not None and not any(each.is_frozen for each in self.norms):
            with aside():
                numbers = (0.0, 0.0) if weight.requires_grad else (float(weight.sum()), float(args[1].norm()))
                self.norms.append(FrozenNorm(id(weight), not weight.requires_grad, *numbers))


class Calls:
    def __init__(self, log: Log, tape: Tape, loaders: Loaders) -> None:
        self._log, self._tape, self._loaders = log, tape, loaders
        self._numbers = count()
        self._call: _Call | None = None
        self._modules: dict[int, nn.Module] = {}
        self._tokens: list[torch.Tensor] = []
        self._mixers: list[str] = []
        """What has mixed positions since those tokens came."""
        self._last_loss: int | None = None
        self._values: dict[float, int] = {}
        """The losses since the last backward pass, by what `item()` gives."""
        self._looks: dict[At, int] = {}
        self._unread: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}
        self._dropped: set[int] = set()
        self._spent: list[tuple[weakref.ref[torch.Tensor], int]] = []
        self._longest_sum: tuple[int, At] = 0, None
        self._sites: dict[int, Hashable] = {}
        """Of each call with a gradient that has yet to reach a backward pass, with its mode."""
        self._training_sites: set[Hashable] = set()
        self._has_left_training = False

    def forward(
        self, entry: Entry, name: str, owner: nn.Module, given: Sequence[torch.Tensor], run: Callable[[], Any]
    ) -> Any:
        module = entry.callee
        assert isinstance(module, nn.Module)
        call = self._call = _Call(next(self._numbers))
        event = Forward(
            users_line(),
            call.number,
            name,
            entry.has_gradient,
            module.training and owner.training,
            self._loaders.within,
            site=hash(tuple((frame.f_code, frame.f_lineno) for frame in users_frames())),
        )
        is_model = next(owner.parameters(), None) is not None
        if is_model:
            self._follow_epochs(event)
        with aside():
            event = event._replace(data=fingerprint(given[:2], 256) if given else None)
        with aside():
            self.read(given)
            if is_model:
                event = self._with_inputs(event, [x for x in given if not self._tape.is_made_here(x)])
            if not event.is_training and entry.has_gradient:
                event = event._replace(
                    is_trainable=all(weight.requires_grad for weight in owner.parameters())
                )
        try:
            result = run()
        finally:
            self._call = None
        entry.calls = _calls_behind(entry)
        if is_model:
            entry.calls |= {call.number}
            self._modules[call.number] = module
            with aside():
                for node in filter(None, (x.grad_fn for x in tensors_in(result)[:4])):
                    node.register_prehook(lambda _: self._log.append(Differentiated(call.number)))
            alias = _alias_of(module, event.at) if not entry.has_gradient else None
            self._log.append(
                event._replace(live=call.live, idle=call.idle, norms=tuple(call.norms), alias=alias)
            )
        if call.loss is not None:
            self._log.append(Scored(entry.calls, has_gradient=entry.has_gradient))
            if (
                not is_model
                and isinstance(result, torch.Tensor)
                and home_of(type(module)).startswith("torch.")
            ):
                self._is_a_loss(entry, call.loss, result)
        return result

    def _with_inputs(self, event: Forward, raw: Sequence[torch.Tensor]) -> Forward:
        """`raw` are the model's inputs that no model made."""
        if tokens := [x for x in raw if x.dim() == 2 and x.dtype in (torch.int64, torch.int32)]:
            self._tokens, self._mixers = tokens, []
        for x in [x for x in raw if x.is_floating_point()][:1]:
            if event.has_gradient and (bad := not_finite(x)):
                self._log.append(NotFinite(event.at, f"the input of {event.model}", bad, x.numel()))
            elif x.numel() >= 64:
                return event._replace(spread=float(sample(x).float().std()), rank=x.dim())
        return event

    def _follow_epochs(self, call: Forward) -> None:
        """With no `DataLoader`, an epoch begins where the script comes back to a line that has trained."""
        site = call.site, call.is_training
        if call.has_gradient:
            self._sites[call.number] = site
        if not call.has_gradient or site not in self._training_sites:
            self._has_left_training = True
        elif self._has_left_training:
            self._has_left_training = False
            self._loaders.budget.back_in_training(self._log)

    def saw(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Any function has returned, inside a module or outside."""
        if name in _RISKY and isinstance(result, torch.Tensor):
            trains = torch.is_grad_enabled()
            with aside():
                if name in _LOSSES:
                    self._loss(name, args, kwargs, result)
                if trains and result.requires_grad:
                    self._watch_numbers(name, args, result)
        elif name == "scaled_dot_product_attention" and self._tokens:
            self._mixers.append("causal" if kwargs.get("is_causal") else "open")
        elif name in ("lstm", "gru", "rnn_tanh", "rnn_relu") and self._tokens:
            self._mixers.append("recurrent" if len(args) > 7 and args[7] is False else "open")
        elif self._call and "training" in kwargs:
            self._call.saw_a_mode(name, args, kwargs)

    def _watch_numbers(self, name: str, args: Any, result: torch.Tensor) -> None:
        if bad := not_finite(result):
            if not any(x.isnan().any() for x in tensors_in(args)):
                self._log.append(NotFinite(users_line(), f"the result of {name}", bad, result.numel()))
        elif name in _STEEP and result.grad_fn and not (name in ("pow", "div") and isinstance(args[-1], int)):
            result.grad_fn.register_hook(partial(self._went_back, users_line(), name))

    def _went_back(self, at: At, name: str, made: Sequence[Any], given: Sequence[Any]) -> None:
        with aside():
            for x in made:
                if x is not None and (bad := not_finite(x)) and not any(not_finite(each) for each in given):
                    self._log.append(NotFinite(at, f"the gradient of {name}", bad, x.numel()))

    def _loss(self, name: str, args: Any, kwargs: dict[str, Any], result: torch.Tensor) -> None:
        reduction, at = kwargs.get("reduction", "mean"), users_line()
        value = float(result) if result.numel() == 1 else None
        loss = Loss(at, next(self._numbers), name, value, result.requires_grad, reduction == "mean")
        self._last_loss = loss.number
        if value and result.requires_grad:
            self._values[value] = loss.number
        if self._call:
            self._call.loss = loss.number
        target = args[1] if len(args) > 1 else None
        if result.requires_grad and isinstance(target, torch.Tensor):
            looks = self._looks[at] = self._looks.get(at, 0) + 1
            if name in ("mse_loss", "smooth_l1_loss", "huber_loss"):
                loss = loss._replace(
                    bootstraps=self._bootstraps(args[0], target) or self._bootstraps(target, args[0])
                )
            elif looks <= _CLOSE_LOOKS:
                loss = loss._replace(labels=labels_of(target))
                if name in ("cross_entropy", "nll_loss") and self._tokens and not target.is_floating_point():
                    loss = self._with_tokens(loss, target, kwargs)
        self._log.append(loss)

    def _with_tokens(self, loss: Loss, labels: torch.Tensor, kwargs: dict[str, Any]) -> Loss:
        """The labels may be among the model's inputs, so only the first of those shows a shift of 0."""
        ignored, first = kwargs.get("ignore_index", -100), self._tokens[0]
        if labels.device != first.device or not labels.numel():
            return loss
        shifts = [shift_of(tokens, labels, ignored) for tokens in self._tokens]
        is_masked = kwargs.get("reduction") == "none" or kwargs.get("weight") is not None
        padding = None if is_masked else padding_of(first, labels, ignored)
        is_causal = self._mixers == ["recurrent"] or set(self._mixers) == {"causal"}
        shift = shifts[0] if shifts[0] == 2 or 1 not in shifts else 1
        return loss._replace(shift=shift, padding=padding, is_causal=is_causal and len(self._tokens) == 1)

    def _bootstraps(self, prediction: torch.Tensor, target: torch.Tensor) -> bool:
        own, other = (taped.maker if (taped := self._tape.taped(x)) else None for x in (prediction, target))
        if (
            not (own and other and prediction.requires_grad and target.requires_grad)
            or own.calls & other.calls
        ):
            return False
        has_reward = any(not taped.maker for taped in other.given.values())
        models = [{id(self._modules[number]) for number in each.calls} for each in (own, other)]
        return (
            has_reward
            and name_of(other.callee) == "add" != name_of(own.callee)
            and models[0] == models[1] != set()
        )

    def read(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in tensors if self._unread else ():
            if (found := self._unread.get(id(tensor))) and found[0]() is tensor:
                del self._unread[id(tensor)]

    def _is_a_loss(self, entry: Entry, number: int, result: torch.Tensor) -> None:
        entry.terms = {number: result.requires_grad}
        if result.requires_grad:
            if freed := self._unread.get(id(result)):
                self._dropped.add(freed[1])
            self._unread[id(result)] = weakref.ref(result), number

    def noted(self, entry: Entry, name: str, result: Any) -> None:
        """A function outside every module has taken something that a model made."""
        entry.calls = _calls_behind(entry)
        is_tensor = isinstance(result, torch.Tensor)
        has_gradient = is_tensor and result.requires_grad
        if name in _LOSSES and is_tensor and self._last_loss is not None:
            self._is_a_loss(entry, self._last_loss, result)
        if name in _LOSSES or name in _READINGS or name == "eq":
            is_a_test = name == "eq" and int in map(type, entry.arguments[0])  # as in `if action == 1`
            self._log.append(Scored(entry.calls, name not in _READINGS and not is_a_test, has_gradient))
        if name in _EXITS:
            self._log.append(Read(entry.calls))
        makers = [taped.maker for taped in entry.given.values() if taped.maker]
        if name == "detach" and makers and makers[0].since is not None and not makers[0].terms:
            with aside():  # a term that is written by hand
                term = Loss(users_line(), next(self._numbers), "term", float(result), False)
                self._log.append(term)
                entry.terms = {term.number: False}
        if name in _LINEAR and (name in _SUMS or len(makers) == 1):
            _carry_terms(entry, name, makers, has_gradient)
        if has_gradient and not result.dim():
            self._follow_a_total(entry, name, makers)

    def _follow_a_total(self, entry: Entry, name: str, makers: Sequence[Entry]) -> None:
        """A scalar with a gradient may add a loss that was read with `item()`, or sum the losses of many steps."""
        for operand in entry.arguments[0] if name.startswith("add") else ():
            with aside():
                if operand is not None and (read := self._values.get(float(operand))) is not None:
                    entry.terms.setdefault(read, False)
        steps = self._loaders.budget.counts.steps
        entry.since = min([steps, *(maker.since for maker in makers if maker.since is not None)])
        entry.summed = max((maker.summed for maker in makers if maker.since is not None), default=0)
        if name in _SUMS and entry.since < steps:
            entry.summed += 1
            if min(entry.summed, steps - entry.since) > self._longest_sum[0]:
                self._longest_sum = min(entry.summed, steps - entry.since), users_line()

    def backward(self, event: Backward, loss: torch.Tensor, taped: Taped | None) -> Backward:
        """The event, with what is known of its loss."""
        self.read([loss])
        steps = self._loaders.budget.counts.steps
        dropped = self._dropped | {
            number for reference, number in self._unread.values() if reference() is None
        }
        self._unread, self._dropped, self._values = {}, set(), {}
        self._spent = [each for each in self._spent if (x := each[0]()) is not None and x.requires_grad]
        listed: tuple[int, At] = len({step for _, step in self._spent if step < steps}), None
        if (
            len(self._spent) < 2 * listed[0] + 2
        ):  # else each step has many losses, and each may have its own variable
            self._spent.append((weakref.ref(loss), steps))
        graphs, kept_at = max(self._longest_sum, listed, key=lambda pair: pair[0])
        event = event._replace(dropped=frozenset(dropped), graphs=graphs, kept_at=kept_at)
        if taped and taped.maker:
            constant = frozenset(number for number, is_live in taped.maker.terms.items() if not is_live)
            event = event._replace(calls=taped.maker.calls, constant=constant)
        self._training_sites.update(self._sites.pop(number) for number in event.calls & self._sites.keys())
        value = None
        with aside():
            value = float(loss.sum()) / event.scale
        return event._replace(value=value)


def _carry_terms(entry: Entry, name: str, makers: Sequence[Entry], has_gradient: bool) -> None:
    for maker in makers:
        for number, is_live in list(maker.terms.items())[-16:]:
            if is_live or not name.startswith("sub"):  # a constant that is subtracted is a baseline
                entry.terms[number] = entry.terms.get(number, False) or (is_live and has_gradient)


def _calls_behind(entry: Entry) -> Numbers:
    calls = frozenset[int]().union(*(taped.maker.calls for taped in entry.given.values() if taped.maker))
    return calls if len(calls) <= _MOST_CALLS else frozenset(sorted(calls)[-_MOST_CALLS // 2 :])


def _alias_of(module: nn.Module, at: At) -> tuple[str, str] | None:
    match = at and _TARGET.search(linecache.getline(at.file, at.line or 0))
    frame = next(users_frames(), None) if match else None
    if not (match and frame):
        return None
    own = frame.f_locals.get("self")
    for scope in frame.f_locals, getattr(own, "__dict__", {}), getattr(own, "_modules", {}):
        aliases = [name for name, each in scope.items() if each is module]
        if match[1] in aliases and (others := [name for name in aliases if not _TARGET.match(f"{name}(")]):
            return match[1], others[0]
    return None
