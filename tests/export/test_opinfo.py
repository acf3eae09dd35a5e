"""PyTorch's own samples for its operators and modules, through each lowering that says it is exact.

MODELVIZ_TRIALS sets the number of samples for each.
"""

import itertools
import os
import random

import pytest

from frontends.lowering import lowerings
from modelviz.graphlib.frontends.common.request import Request, read_overrides
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.lowering import Given, Step, is_exact, steps_of
from modelviz.graphlib.ir.routes import Use
from modelviz.graphlib.load.target import load
from support import need_module

torch = need_module("torch")
need_module("expecttest")
same_values, real_traits = need_module("export.same_values"), need_module("ops.real_traits")
LOWERINGS = need_module("modelviz.graphlib.frontends.torch.lower.calls").LOWERINGS
name_of = need_module("modelviz.graphlib.frontends.torch.tensors").name_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TRIALS = int(os.environ.get("MODELVIZ_TRIALS", 3))
NO_ONE_ANSWER = ("empty", "new_empty", "empty_like")


def some(samples, name):
    """A seeded choice, from among the samples that have elements."""
    samples = list(itertools.islice(samples, 60))
    return random.Random(name).sample(samples, min(TRIALS, len(samples)))


def tensors_in(tree):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


class Call(torch.nn.Module):
    """Makes one call, with the tensors among its arguments as inputs."""

    def __init__(self, function, args, kwargs):
        super().__init__()
        self.function = function
        self.leaves, self.spec = torch.utils._pytree.tree_flatten((args, kwargs))
        self.inputs = [x.detach().to_dense().clone().contiguous() for x in tensors_in(self.leaves)] or [
            torch.zeros(1)
        ]

    def forward(self, a=None, b=None, c=None, d=None, e=None, f=None):
        given = iter((a, b, c, d, e, f))
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = torch.utils._pytree.tree_unflatten(leaves, self.spec)
        return tensors_in(self.function(*args, **kwargs))

    def real(self, *xs):
        """A sparse result is made dense, as the trace takes it to be."""
        results = self(*[x.clone() for x in xs])
        return [x if x.layout == torch.strided else x.to_dense() for x in results]

    def is_plain(self):
        return len(self.inputs) <= 6 and all(
            x.layout == torch.strided and x.numel() for x in tensors_in(self.leaves)
        )

    def __str__(self):
        return ", ".join(f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else str(x) for x in self.leaves)


def traced(call):
    """The report, and each computing node with its lowering. None if PyTorch refuses the call."""
    try:
        call.real(*call.inputs)
    except Exception:
        return None
    report = infer(load(call, Request(read_overrides(dict(zip("abcdef", call.inputs))), no_witness=True)))
    assert not [found.message for found in report.diagnostics if found.code == "internal"]
    return report, [(entry, steps) for entry, _, steps in lowerings(report) if entry.node.op.kind != "input"]


def fault_of_traits(call, report, entry, lowering):
    """For a call that is one op of ours: its routes and its range against the real values."""
    places = [id for id, each in report.nodes.items() if each.node.op.kind == "input"]
    slots = [places.index(edge.source) for edge in entry.edges]
    outputs = call.real(*call.inputs)
    for at, step in enumerate(lowering):
        if (
            not isinstance(step, Step)
            or any(isinstance(each, Step) for each in step.inputs)
            or step.op.random
        ):
            continue
        given = [call.inputs[slots[each.slot]] if isinstance(each, Given) else each for each in step.inputs]
        shapes = [None if x is None else tuple(getattr(x, "shape", ())) for x in given]
        use = Use(shapes, tuple(outputs[at].shape), step.output)

        def run(*changed, at=at, step=step):
            xs = list(call.inputs)
            for each, x in zip(step.inputs, changed):
                if isinstance(each, Given):
                    xs[slots[each.slot]] = x
            return [call.real(*xs)[at]] * (step.output + 1)

        fault = real_traits.route_fault(step.op, use, run, given, random.Random(0), tries=2)
        if fault := fault or (step.exact and real_traits.range_fault(step.op, use, given, outputs[at])):
            return fault
    return None


def fault_of_values(call, report):
    """None if the export gives the call's values; False if it is refused."""
    try:
        module = same_values.exported_module(report)
        if module is None:
            return False
        same_values.copy_weights(call, module, call.inputs)
        return same_values.difference(module(*call.inputs), call.real(*call.inputs))
    except Exception as error:
        return f"the export raised {error!r}"[:200]


def is_lowered(info):
    name = info.name.rpartition(".")[2].strip("_")
    return (
        not LOWERINGS.keys().isdisjoint([name, name.removeprefix("r"), name_of(info.op)])
        and "masked." not in info.name
    )


def operator_calls():
    from torch.testing._internal.common_methods_invocations import op_db

    for info in filter(is_lowered, op_db):
        supported = info.supported_dtypes("cpu")
        for dtype in [each for each in (torch.float32, torch.int64, torch.bool) if each in supported][
            : TRIALS // 8 + 1
        ]:
            torch.manual_seed(0)
            calls = (
                Call(info.op, (each.input, *each.args), each.kwargs)
                for each in info.sample_inputs("cpu", dtype)
            )
            if info.name not in NO_ONE_ANSWER:
                yield info.name, some(filter(Call.is_plain, calls), info.name)


def test_exact_lowerings_give_the_values_of_pytorchs_operators():
    faults, compared, refused = [], set(), set()
    for name, calls in operator_calls():
        for call in calls:
            report, nodes = traced(call) or (None, [])
            if not nodes or not report.ok or not all(steps for _, steps in nodes):
                if nodes and not any(steps for _, steps in nodes):
                    break
                continue
            is_dropout = "dropout" in name or "attention" in name or "rrelu" in name or "fractional" in name
            fault = len(nodes) == 1 and not is_dropout and fault_of_traits(call, report, *nodes[0])
            call.eval()
            is_repeatable = not same_values.difference(call.real(*call.inputs), call.real(*call.inputs))
            drops = any(
                step.op.random or getattr(step.op, "dropout", 0)
                for _, steps in nodes
                for step in steps_of(steps)
            )
            if not fault and all(is_exact(steps) for _, steps in nodes) and is_repeatable and not drops:
                fault = fault_of_values(call, report)
                (refused if fault is False else compared).add(name)
            if fault:
                faults.append(f"{name}({call}): {fault}")
    print(len(compared), "compared; never exported:", sorted(refused - compared))
    assert not faults, "\n".join(faults)
    assert len(compared) > 230


def layer_calls():
    from torch.testing._internal.common_modules import module_db

    for info in (each for each in module_db if not each.is_lazy):
        torch.manual_seed(0)
        samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=False)
        for sample in some(samples, info.name):
            layer = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            call = Call(layer, sample.forward_input.args, sample.forward_input.kwargs).eval()
            if call.is_plain() and not any(
                isinstance(each, torch.nn.utils.rnn.PackedSequence) for each in sample.forward_input.args
            ):
                yield info.name, layer, call


def test_exported_layers_give_the_values_of_pytorchs_modules():
    faults, compared, refused = [], set(), set()
    for name, layer, call in layer_calls():
        for weight in layer.parameters():
            torch.nn.init.normal_(weight, std=0.4)
        report, nodes = traced(call) or (None, [])
        if nodes and report.ok:
            fault = fault_of_values(call, report)
            (refused if fault is False else compared).add(name)
            faults += (
                [f"{' '.join(str(layer).split())[:150]} {[tuple(x.shape) for x in call.inputs]}: {fault}"]
                if fault
                else []
            )
    print(len(compared), "compared; never exported:", sorted(refused - compared))
    assert not faults, "\n".join(faults)
    assert len(compared) > 80


def test_every_function_of_nn_functional_has_a_lowering():
    functions = torch.overrides.get_overridable_functions()[torch.nn.functional]
    assert {name_of(each).removesuffix("_") for each in functions} - set(LOWERINGS) == set()
