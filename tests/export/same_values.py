"""Exports a model to PyTorch, and compares what the two compute."""

from export.running import model_class, torch
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.export.exporting import as_code
from modelviz.graphlib.frontends.common.request import Request, read_overrides
from modelviz.graphlib.infer import infer
from modelviz.graphlib.load.target import load


def report_to_export(target, inputs=None):
    return infer(load(target, Request(read_overrides(inputs or {}), no_witness=True, to_export=True)))


def exported_module(report):
    """None if the export is refused, or says that it lacks some values."""
    try:
        code, notes = as_code(report, "model")
    except ModelvizError as refusal:
        assert "can't export" in str(refusal)
        return None
    return None if notes else model_class(code)().eval()


def weights_in_order_of_use(model, inputs):
    """PyTorch's attention holds its three projections as one array, and they are parted here."""
    used = {}
    hooks = [
        each.register_forward_pre_hook(lambda layer, _: used.update({layer: None}))
        for each in model.modules()
    ]
    model(*[x.clone() for x in inputs])
    for hook in hooks:
        hook.remove()
    for layer in used:
        if isinstance(layer, torch.nn.MultiheadAttention):
            apart = layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight
            kernels = apart if layer.in_proj_weight is None else layer.in_proj_weight.chunk(3)
            for at, kernel in enumerate(kernels):
                yield from (
                    [kernel] if layer.in_proj_bias is None else [kernel, layer.in_proj_bias.chunk(3)[at]]
                )
            yield from layer.out_proj.parameters()
        elif type(layer).__name__ == "Conv1D":  # GPT-2's dense layer
            yield from (layer.weight.T, layer.bias)
        else:
            yield from layer.parameters(recurse=used.keys().isdisjoint([*layer.modules()][1:]))


def copy_weights(source, exported, inputs):
    if list(source.parameters()):
        theirs, ours = (dict.fromkeys(weights_in_order_of_use(each, inputs)) for each in (source, exported))
        for weight, copy in zip(theirs, ours, strict=True):
            copy.data.copy_(weight if weight.shape == copy.shape else weight.T)


def difference(ours, theirs):
    """Words for how two lists of results differ, or None."""
    ours = [ours] if torch.is_tensor(ours) else ours
    if len(ours) != len(theirs):
        return f"{len(ours)} outputs for {len(theirs)}"
    for got, want in zip(ours, theirs):
        want = want if torch.is_tensor(want) else torch.tensor(want.copy())
        tolerance = {"rtol": 2e-4, "atol": 2e-4} if want.is_floating_point() or want.is_complex() else {}
        try:
            torch.testing.assert_close(got, want, equal_nan=True, **tolerance)
        except AssertionError as error:
            return " ".join(str(error).split())[:160]
    return None
