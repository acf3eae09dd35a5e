"""From a module and its inputs' templates to a `Model`."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial

from torch import nn

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.torch.emit.model import assemble
from modelviz.graphlib.frontends.torch.emit.replay import Replay
from modelviz.graphlib.frontends.torch.faults.bugs import WE_FAILED, our_bug
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.lower.stored import Tables
from modelviz.graphlib.frontends.torch.paths import Choices, Paths
from modelviz.graphlib.frontends.torch.restoring import Original
from modelviz.graphlib.frontends.torch.symbolic.formulas import Formulas, PlainSizes
from modelviz.graphlib.frontends.torch.symbolic.search import Search
from modelviz.graphlib.frontends.torch.tensors import torch_dtype
from modelviz.graphlib.frontends.torch.trace.data import Trace
from modelviz.graphlib.frontends.torch.trace.evaluate import Runner
from modelviz.graphlib.frontends.torch.trace.recorder import Plan
from modelviz.graphlib.frontends.torch.trace.run import Input, trace
from modelviz.graphlib.frontends.torch.training.all import add_findings_of_training
from modelviz.graphlib.frontends.torch.witness.subject import ModuleSubject
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ops.unchecked import Unknown
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor

_OPEN_BATCH, _OPEN_SIZE = 3, 64
"""What `?` is traced as."""

_one_trace_at_a_time = threading.RLock()
"""The threads of a guarded script share its guard, so that alone doesn't keep their traces apart."""


def model_of(
    module: nn.Module,
    templates: Mapping[str, Tensor],
    options: Mapping[str, object] | None = None,
    method: str = "forward",
    to_export: bool = False,
) -> Model:
    signature, runner, as_jit = Signature(module, options, method), Runner(), False
    signature.check(templates)
    original: Original | None = Original(module)
    trials: list[Trace] = []
    stopped: list[Trace] = []

    def run(choices: Choices, binding: Mapping[str, int], plan: Plan) -> Trace:
        inputs = {name: input_of(name, template, binding) for name, template in templates.items()}
        plan = plan._replace(as_jit=as_jit, notes_every_write=True) if to_export else plan
        return trace(original or Original(module), signature, inputs, runner, plan, choices)

    def run_at_sizes(choices: Choices, binding: Mapping[str, int], plan: Plan) -> Trace:
        if (done := run(choices, binding, plan)).crashes and not choices:
            stopped.append(done)
        return done

    def formulas_on(choices: Choices) -> PlainSizes:
        if any(sizes.names_in(dim.size) for template in templates.values() for dim in template.dims):
            found = Search(templates, partial(run_at_sizes, choices)).explore()
            trials.extend(each.trace for each in found.derivation.others)
            return Formulas(found)
        return PlainSizes(run(choices, {}, Plan()))

    def model_on(choices: Choices, formulas: PlainSizes, paths: Paths) -> Model:
        add_findings_of_training(module, formulas.trace, partial(run, choices, formulas.binding))
        paths.excuse_what_others_use(formulas.trace)
        tables = Tables(module) if to_export else None
        return assemble(type(module).__name__, formulas, templates, partial(run, choices), tables)

    def explore() -> tuple[Model, Trace]:
        """The model and its main run. The runs at other sizes are freed before the collector next looks."""
        nonlocal as_jit
        main = formulas_on({})
        if to_export and main.trace.decided_at:  # perhaps only to skip a mask that hides nothing
            as_jit = True
            main = formulas_on({})
        paths = Paths(main.trace, lambda choices: run(choices, main.binding, Plan()))
        paths.note_stops(stopped)
        stopped.clear()
        others = [(model_on(each, formulas_on(each), paths), fork) for each, fork in paths.with_findings()]
        model = paths.merged(paths.with_either_output(model_on({}, main, paths), main), others, findings_of)
        while trials:
            _take_apart(trials.pop())
        return model, main.trace

    with guarded() as guard, _one_trace_at_a_time:
        try:
            with collector_paused():
                model, main = explore()
            may_fail = any(
                each.severity == "error" or each.code == "not-contiguous" for each in findings_of(model)
            )
            if model.outputs and not (may_fail or main.crashes):
                subject = ModuleSubject(module, signature, templates, main, _one_trace_at_a_time)
                model = model._replace(subject=subject)
        except (Malformed, ModelvizError, MemoryError):
            raise
        except Exception as error:
            model = _unchecked(type(module).__name__, error)
    original = None  # the model keeps `run`, and the program may change the module before it next calls that
    return model._replace(diagnostics=[*model.diagnostics, *guard.notes])


def _take_apart(trial: Trace) -> None:
    """A call and its values hold each other. Parted, they go without the cycle collector."""
    for call in trial.calls:
        call.inputs, call.outputs, call.invocations = [], [], []


def findings_of(model: Model) -> list[Diagnostic]:
    """What the trace found, in the order of the calls."""
    ops = (node.op for node in model.nodes if isinstance(node.op, Replay))
    return [each.diagnostic for op in ops for each in op.recorded]


def _unchecked(name: str, bug: Exception) -> Model:
    found = our_bug(bug)
    note = Diagnostic(found.severity, found.code, found.message, "forward", found.help)
    return Model(name, [Node("forward", Unknown(name, WE_FAILED))], diagnostics=[note])


def input_of(name: str, template: Tensor, binding: Mapping[str, int]) -> Input:
    dtype = torch_dtype(template.dtype)
    if dtype is None or template.shape is None:
        raise ModelvizError(
            f"input {quote(name)}: a module is run on its inputs, so {template} needs "
            "a dtype that PyTorch has and a known number of axes"
        )
    given = [sizes.substitute(size, binding) for size in template.shape]
    unknown = [at for at, size in enumerate(given) if not isinstance(size, int) or size < 0]
    shape = [
        size if isinstance(size, int) and at not in unknown else _OPEN_SIZE if at else _OPEN_BATCH
        for at, size in enumerate(given)
    ]
    if sizes.product([*(max(size, 1) for size in shape), dtype.itemsize]) > limits.SIZE:  # type: ignore[operator]
        raise ModelvizError(
            f"input {quote(name)}: {template} is past PyTorch's limit of {limits.SIZE:,} bytes"
        )
    return Input(dtype, tuple(shape), unknown)
