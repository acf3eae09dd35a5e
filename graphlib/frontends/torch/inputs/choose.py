"""Checks a module on the inputs that were given, or else on its own examples, its annotations or a guess."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from torch import nn

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import counted, listed
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.given_inputs import by_position, read_inputs
from modelviz.graphlib.frontends.common.request import POSITION, Request
from modelviz.graphlib.frontends.torch.forward_signature import Signature, entry_of, is_implemented
from modelviz.graphlib.frontends.torch.inputs import annotated, guesses
from modelviz.graphlib.frontends.torch.inputs.search import Search
from modelviz.graphlib.frontends.torch.inputs.seeds import BATCH
from modelviz.graphlib.frontends.torch.loading import findings_of, model_of
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Dim, Tensor

_MOST_GUESSES = 24
_TRIAL_SIZES = {"batch": 2, "seq": 8}
_FAULTS_OF_A_GUESS = ("silent-broadcast", "size-condition")
"""Warnings that say more about a guess than about the model."""


def model_for(module: nn.Module, method: str, request: Request) -> Model:
    signature = Signature(module, method=method)
    if not is_implemented(entry_of(module, method)):
        own = [name for name, member in vars(type(module)).items() if callable(member) and name[0] != "_"]
        example = next((name for name in own if name.endswith("_step")), None)
        if example or (own and not request.inputs):
            name = type(module).__name__
            raise ModelvizError(f"{name} has no forward; name a method, as in {name}.{example or own[0]}")
    try:
        named = _named(request, signature)
        Signature(module, named.values, method).check(named.inputs)
    except NoSuchName:
        names = {name.partition(".")[0] for name in (*request.inputs, *request.values)}
        if request.as_batch and names.isdisjoint(signature.names):
            model = model_for(module, method, request.as_batch._replace(to_export=request.to_export))
            if not _refuses_its_argument(model):
                return model
        raise
    if method == "forward" and Target(value=module).is_instance_of("transformers", "PreTrainedModel"):
        from modelviz.graphlib.frontends.torch.configs.transformers_model import model_of_pretrained

        is_theirs = home_of(type(module)).startswith("transformers.")
        if is_theirs or getattr(module, "main_input_name", None) in signature.names:
            return model_of_pretrained(module, named)
    return _Call(module, method, named).model()


def _named(request: Request, signature: Signature) -> Request:
    """With the method's own names in place of positions."""

    def rename(name: str) -> str:
        root, dot, rest = name.partition(".")
        if not re.fullmatch(rf"{POSITION}\d+", root):
            return name
        if own := signature.at_position(int(root[1:])):
            return own + dot + rest
        takes = listed(signature.names) or "no argument"
        given = counted(len(request.values), "input")
        raise NoSuchName(f"{signature.label} takes {takes}, but got {given}", "inputs", name)

    return Request(
        {rename(name): template for name, template in request.inputs.items()},
        values={rename(name): value for name, value in request.values.items()},
        to_export=request.to_export,
    )


def _refuses_its_argument(model: Model) -> bool:
    """Whether the very first thing that it does raises, as when it gets a dict for a tensor."""
    first = next((node.id for node in model.nodes if node.op.kind != "input"), None)
    is_pythons = re.compile(r"\b(Type|Attribute|Key)Error\b").search
    return any(found.node == first and is_pythons(found.message) for found in findings_of(model))


class _Call:
    def __init__(self, module: nn.Module, method: str, given: Request) -> None:
        self.module, self.method, self.to_export = module, method, given.to_export
        self.templates, self.values = dict(given.inputs), dict(given.values)
        if method.endswith("_step"):  # Lightning passes the number of the batch after the batch
            for name in Signature(module, method=method).required[1:]:
                if re.fullmatch(r"i|_|\w*(idx|index|nb)", name) and name not in self.templates:
                    self.values.setdefault(name, 0)

    @property
    def signature(self) -> Signature:
        return Signature(self.module, self.values, self.method)

    def model(self) -> Model:
        example = self._example()
        if example and not self.templates and self.method == "forward":
            self.templates = {
                name: each
                for name, each in example.inputs.items()
                if name.partition(".")[0] not in self.values
            }
            self.values = {**example.values, **self.values}
        missing = self.signature.missing(self.templates)
        if not missing:
            return self._run({})
        if declared := annotated.templates_for(self.module, self.signature, missing, self.templates):
            return self._run(declared)
        if self.templates:
            raise ModelvizError(f"{self._what_it_takes()}; {self._ask_for(missing)}")
        return self._guess(missing, example)

    def _example(self) -> Request | None:
        """As in Lightning, a tuple is the arguments, and a dict the keyword arguments."""
        example: Any = getattr(self.module, "example_input_array", None)
        if example is None:
            return None
        if isinstance(example, dict):
            return read_inputs(example)
        return _named(
            by_position(example if isinstance(example, tuple) else [example]), Signature(self.module)
        )

    def _run(self, more: Mapping[str, Tensor]) -> Model:
        return model_of(self.module, {**self.templates, **more}, self.values, self.method, self.to_export)

    def _guess(self, missing: Sequence[str], example: Request | None) -> Model:
        """Each guess is tried on small numbers first, since that takes one run and names take several."""
        failures: list[tuple[int, dict[str, Tensor], str]] = []
        for guess in self._candidates(missing, example):
            trial = self._run(_with_sizes(guess, _TRIAL_SIZES))
            if failure := _failure_of(trial):
                failures.append((failure[0], guess, failure[1]))
                continue
            for named in guess, _with_sizes(guess, {"seq": _TRIAL_SIZES["seq"]}):
                if not _failure_of(model := self._run(named)):
                    return self._noted(model, named)
            return self._noted(trial, _with_sizes(guess, _TRIAL_SIZES))
        if not failures:
            raise ModelvizError(f"{self._what_it_takes()}; {self._ask_for(missing)}")
        _, guess, reason = max(failures, key=lambda failure: failure[0])
        remedy = f"give {listed(guess)} with --input NAME=TEMPLATE (from Python, inputs={{...}})"
        if self._fits_in_eval_mode(guess):
            remedy = (
                "that input fits in eval mode, so give what training needs as well, "
                'or check it in eval mode, as in "net.py:Net().eval()"'
            )
        raise ModelvizError(
            f"{self._what_it_takes()}, and no guess fits: with {_spelled(guess)}, {reason}; {remedy}"
        )

    def _fits_in_eval_mode(self, guess: Mapping[str, Tensor]) -> bool:
        """A detector, for one, wants its targets only in training."""
        training = [each for each in self.module.modules() if each.training]
        try:
            for each in training:  # a class's own `eval` may change its weights
                each.training = False
            return bool(training) and not _failure_of(self._run(_with_sizes(guess, _TRIAL_SIZES)))
        finally:
            for each in training:
                each.training = True

    def _candidates(self, missing: Sequence[str], example: Request | None) -> Iterator[dict[str, Tensor]]:
        """Several arguments seldom have one shape, so theirs are repaired before another shape is tried for all."""
        usual = list(
            islice(guesses.for_arguments(self.module, self.signature, missing, example), _MOST_GUESSES)
        )
        first = 1 if len(missing) > 1 else len(usual)
        yield from usual[:first]
        if usual and self.method == "forward":
            request, trial, _ = Search(self.module, self.method, Request(values=self.values), {}).run()
            if not trial.failure and request.values == self.values:
                batch = Dim(sizes.symbol("batch"))
                yield {
                    name: x._replace(dims=tuple(batch if dim == BATCH else dim for dim in x.dims))
                    for name, x in request.inputs.items()
                }
        yield from usual[first:]

    def _noted(self, model: Model, guess: Mapping[str, Tensor]) -> Model:
        message = f"no input was given, so {model.name} was checked with {_spelled(guess)}"
        hint = f"to choose its input, give {_flags(guess)}"
        note = Diagnostic("note", "guessed-input", message, help=hint, location=self.signature.location)
        is_in_doubt = any(getattr(layer, "batch_first", True) is False for layer in self.module.modules())
        return model._replace(batch_may_be_second=is_in_doubt, diagnostics=[note, *model.diagnostics])

    def _what_it_takes(self) -> str:
        return f"{self.signature.label} takes {listed(self.signature.names, most=8) or 'inputs'}"

    def _ask_for(self, missing: Sequence[str]) -> str:
        likely = next(guesses.for_first_layers(self.module), "f32[batch, 8]")
        hints = self.signature.annotations
        plain = {name: text for name in missing if (text := guesses.plain_example(hints.get(name)))}
        flags = _flags({name: plain.get(name, likely) for name in missing})
        what = "" if plain else "the dtype and shape of "
        return f"give {what}{listed(missing)}, as in {flags} (from Python, inputs={{...}})"


def _failure_of(model: Model) -> tuple[int, str] | None:
    """How many calls ran before something went wrong, and what that was."""
    ids = [node.id for node in model.nodes]
    for found in findings_of(model):
        if found.severity == "error" or found.code in _FAULTS_OF_A_GUESS:
            words = (
                found.message
                if found.message.startswith(str(found.node))
                else f"{found.node}: {found.message}"
            )
            return ids.index(found.node) if found.node in ids else 0, words
    reasons = ((at, getattr(node.op, "unchecked", None)) for at, node in enumerate(model.nodes))
    return None if model.outputs else next(((at, reason) for at, reason in reasons if reason), None)


def _with_sizes(templates: Mapping[str, Tensor], binding: Mapping[str, int]) -> dict[str, Tensor]:
    return {
        name: each._replace(dims=tuple(d._replace(size=sizes.substitute(d.size, binding)) for d in each.dims))
        for name, each in templates.items()
    }


def _spelled(templates: Mapping[str, Tensor]) -> str:
    return listed(f"{name}={template}" for name, template in templates.items())


def _flags(templates: Mapping[str, object]) -> str:
    return " ".join(f'--input "{name}={template}"' for name, template in templates.items())
