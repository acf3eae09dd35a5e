"""What differs between the languages that a model may be written in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from modelviz.graphlib.ir.fix import Change, Fix, as_in_a_model_file
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.policies.policy import Policy


class Syntax:
    """How help writes our ops and their options. This is a model file's; the Python builder has its own."""

    variable = "define it under vars"

    def op(self, kind: str, **options: object) -> str:
        return spell_option({"op": kind, **options}) if options else kind

    def option(self, key: str, value: object) -> str:
        return f"{key}: {spell_option(value)}"

    def inputs(self, *ordered: str, **named: str) -> str:
        return self.option("inputs", named or ordered)

    def setting(self, key: str, value: object) -> str:
        return f"put {self.option(key, value)} at the top of the model"


MODEL_FILE = Syntax()


class Dialect(NamedTuple):
    """Each front end has one. The defaults are those of a model file."""

    policy: Policy = POLICIES["nx"]
    is_native: bool = True
    """The author wrote our ops, in YAML, JSON or the builder, so help may propose our options and layers."""
    names_are_promises: bool = True
    """A size name stands for every size. In ONNX and Keras it doesn't: two names may turn out to be one size."""
    stop_gradient: str = "stop_grad"
    """How the author would mark a cut of the gradient as meant."""
    spell: Callable[[Change], str] = as_in_a_model_file
    spell_here: Callable[[Change], str] | None = None
    """For a change to the very layer that fails, if that needn't be named."""
    calls: Callable[[str, Mapping[str, Any]], str] | None = None
    """For a language in which a model is code: how it applies one of our ops, with these options, to a tensor."""
    syntax: Syntax = MODEL_FILE
    axis: str = "axis: {}"
    transpose: str = "{{op: transpose, axes: [{}]}}"
    """How help spells an axis, and a new order of the axes."""
    batch_first: str | None = None
    """The option that a sequence layer needs in order to take the batch first, if it doesn't by default."""
    is_a_script: bool = False
    """The model came from a training script. Its groups are the modules, and what lies outside them is the loss."""

    def spell_axis(self, axis: object) -> str:
        return self.axis.format(axis)

    def spell_transpose(self, order: Sequence[int]) -> str:
        return self.transpose.format(", ".join(map(str, order)))

    def spell_call(self, kind: str, **options: object) -> str:
        return self.calls(kind, options) if self.calls else self.syntax.op(kind)

    def help_for(self, fix: Fix, failing: str | None = None) -> str:
        is_here = fix.change.node == failing
        return fix.why + (self.spell_here if is_here and self.spell_here else self.spell)(fix.change)

    @property
    def takes_new_layers(self) -> bool:
        """Whether help may propose other options, or one more step before a layer."""
        return self.is_native or self.calls is not None
