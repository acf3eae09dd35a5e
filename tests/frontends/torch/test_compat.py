"""Each private name of PyTorch still does what the tracer uses it for."""

import subprocess
import sys

import pytest

from support import need_module

torch = need_module("torch")
compat = need_module("modelviz.graphlib.frontends.torch.compat")
nn = torch.nn


def test_the_bases_of_the_layers():
    assert isinstance(nn.AlphaDropout(), compat.Dropout) and isinstance(
        nn.ConvTranspose1d(1, 1, 1), compat.Convolution
    )


def test_a_call_runs_the_hooks():
    layer = nn.Identity()
    layer.register_forward_hook(lambda *call: "hooked")
    assert compat.call_with_hooks(layer, 1) == "hooked"


@pytest.mark.slow
def test_a_compiled_module_is_unwrapped():
    layer = nn.Linear(1, 1)
    assert compat.uncompiled(torch.compile(layer, backend="eager")) is layer is compat.uncompiled(layer)


def test_views_of_a_meta_tensor_share_a_storage():
    x, y = torch.empty(4, device="meta"), torch.empty(4, device="meta")
    assert compat.storage_of(x[1:]) == compat.storage_of(x) != compat.storage_of(y)


def test_a_lazy_module_is_given_its_weights():
    layer = nn.LazyLinear(2)
    assert compat.is_still_lazy(layer)
    compat.materialise(layer, (torch.ones(1, 5),), {})
    assert layer.weight.shape == (2, 5) and not compat.is_still_lazy(layer)


def test_a_mode_is_switched_off():
    class Refusing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, *call):
            raise AssertionError

    with Refusing(), compat.DisableTorchFunction():
        assert torch.ones(2).sum() == 2


def test_transforms_are_noticed():
    seen = []

    def look(x):
        with compat.suspended():
            seen.append(compat.is_active())
        seen.extend([compat.is_active(), compat.is_wrapped(x), compat.is_transformed([])])
        return x.sum()

    torch.vmap(look)(torch.ones(2, 2))
    torch.func.grad(look)(torch.ones(2))
    assert seen == [False, True, True, False, False, True, True, True]


@pytest.mark.slow
def test_a_meta_kernel_in_python_does_not_import_the_compiler():
    code = f"""
import sys, torch, modelviz as mv
report = mv.check(torch.nn.Hardshrink(), {{"input": "f32[4096, 4096]"}})
assert report.ok and {compat.IMPORTED_AT_FIRST_USE[1]!r} in sys.modules and {compat.COMPILER!r} not in sys.modules
assert "getattr" not in vars(torch._compile)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
