"""From a module or a function to a model."""

from __future__ import annotations

import inspect
from typing import Any

from modelviz.graphlib.analysis.training.axes.batch import is_named_batch
from modelviz.graphlib.analysis.training.warning import our_bug
from modelviz.graphlib.base import limits
from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.jax.building import with_built
from modelviz.graphlib.frontends.jax.emit import Emitter
from modelviz.graphlib.frontends.jax.guessing import find_inputs
from modelviz.graphlib.frontends.jax.program import Program
from modelviz.graphlib.frontends.jax.silent import silent_bugs
from modelviz.graphlib.frontends.jax.trace.data import Failure
from modelviz.graphlib.frontends.jax.trace.tracing import Traced, best_trace
from modelviz.graphlib.frontends.jax.witness.subject import JaxSubject
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor


def model_of(value: Any, request: Request) -> Model:
    with collector_paused():
        return with_built(value, lambda module: _model_of(Program(module), request))


def _model_of(program: Program, request: Request) -> Model:
    program.give(request)
    notes = []
    if program.missing and program.library and not request.inputs:
        found = find_inputs(program.target, request, (), {})
        if found.is_the_models_fault or not found.trial.failure:
            program.give(found.request)
            notes.append(_note_on_the_guess(program))
    if program.missing:
        raise ModelvizError(
            f"{program.name} needs {listed(program.missing)}; give a template or a value for each, "
            f'as in --input "{program.missing[0]}=f32[batch, 8]"'
        )
    traced = best_trace(program)
    try:
        model = _emitted(program, traced)
        return model._replace(diagnostics=[*notes, *model.diagnostics])
    except (ModelvizError, MemoryError):
        raise
    except Exception as bug:  # none of the user's code has run here
        return Model(program.name, diagnostics=[our_bug("JAX's trace", bug)])


def _emitted(program: Program, traced: Traced) -> Model:
    trace = traced.flattened()
    bugs = silent_bugs(trace)
    emitter = Emitter(trace, bugs)
    templates = {name: _with_pinned_names(each, traced) for name, each in program.templates.items()}
    model = emitter.model(program.name, templates, _location_of(program))
    is_sound = not trace.failures and not any(
        each.severity == "error" for found in bugs.values() for each in found
    )
    subject = JaxSubject(program, traced, trace, emitter.ids) if is_sound else None
    return model._replace(
        diagnostics=_notes_on(traced),
        failure=next((_why_it_ended(each) for each in trace.failures if each.obstacle), None),
        subject=subject,
        takes_one_sample=_takes_one_sample(program),
    )


def _why_it_ended(failure: Failure) -> str:
    where = f" on line {failure.lines[0].line}" if failure.lines else ""
    return f"{failure.obstacle}{where}, which JAX can't trace, so the rest is unchecked"


def _takes_one_sample(program: Program) -> bool:
    """Unless an axis is named as the batch. Flax's layers expect one, Equinox's don't, and a function may do either."""
    inputs = [each for name, each in program.templates.items() if not program.holds_weights(name)]
    least = {"nnx": 2, "linen": 2, None: 3}.get(program.library, limits.RANK + 1)
    return all(len(x.dims) < least and not any(map(is_named_batch, x.dims)) for x in inputs)


def _with_pinned_names(template: Tensor, traced: Traced) -> Tensor:
    """A name that had to become a number still names its axis."""
    pinned = {name for name, dim in traced.dims.items() if isinstance(dim, int)}
    dims = (
        dim._replace(name=dim.name or name) if (name := sizes.name_of(dim.size)) in pinned else dim
        for dim in template.dims
    )
    return template._replace(dims=tuple(dims))


def _note_on_the_guess(program: Program) -> Diagnostic:
    inputs = [f"{name}={each}" for name, each in program.templates.items()]
    message = f"no input was given, so {program.name} was checked with {listed(inputs)}"
    help = "to choose its input, give " + " ".join(f'--input "{each}"' for each in inputs)
    return Diagnostic("note", "guessed-input", message, help=help, location=_location_of(program))


def _notes_on(traced: Traced) -> list[Diagnostic]:
    if not traced.obstacle:
        return []
    numbers = listed(f"{name}={dim}" for name, dim in traced.dims.items() if isinstance(dim, int))
    condition, at = traced.obstacle.condition, next(iter(traced.obstacle.lines), None)
    message = (
        f"{condition or 'JAX needs a number for a size'} here, so the model was checked only at {numbers}"
    )
    help = "to check it at other sizes, give them in the input's template"
    if condition:
        return [Diagnostic("warning", "size-condition", message, help=help, location=at)]
    return [Diagnostic("note", "check-skipped", message, help=help, location=at)]


def _location_of(program: Program) -> Location | None:
    function = getattr(type(program.module), program.method) if program.library else program.function
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return Location(code.co_filename, code.co_firstlineno) if code and is_users(code.co_filename) else None
