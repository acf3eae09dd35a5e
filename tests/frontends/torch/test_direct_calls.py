"""A submodule whose `forward` is called directly is traced as any other, but its hooks don't fire."""

import inspect

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")
nn = torch.nn

X = {"x": "f32[batch,8]"}


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x, scale=1):
        return self.linear(x).relu() * scale


class Block(Base):
    def forward(self, x, scale=1):
        return super().forward(x, scale) + x


def net(forward):
    made = type("Net", (nn.Module,), {"forward": forward})()
    made.block, made.head = Block(), nn.Linear(8, 2)
    return made


def traced(model):
    return mv.check(model, X, witness=False)._report


def outline(report):
    groups = [(each.id, each.kind, each.parent) for each in report.model.groups.values()]
    return groups, [(id, each.node.op.kind, each.node.group) for id, each in report.nodes.items()]


def test_it_is_traced_as_a_usual_call():
    direct = traced(net(lambda self, x: self.head.forward(self.block.forward(self.block.forward(x)))))
    assert outline(direct) == outline(traced(net(lambda self, x: self.head(self.block(self.block(x))))))
    assert list(direct.model.groups) == ["block", "block@2"]


@pytest.mark.parametrize(
    ("forward", "width"), [(lambda self, x: self.head.forward(x), 2), (lambda self, x: self.head(x), 1)]
)
def test_only_a_usual_call_fires_hooks(forward, width):
    model = net(forward)
    model.head.register_forward_hook(lambda module, given, result: result[:, :1])
    assert traced(model).outputs[0].tensor.shape[-1] == width


def test_the_method_can_be_inspected():
    def forward(self, x):
        method = self.block.forward
        assert list(inspect.signature(method).parameters) == ["x", "scale"]
        assert method.__code__ is Block.forward.__code__ and method.__self__ is self.block
        assert method == self.block.forward
        return self.head(method(x))

    assert not traced(net(forward)).diagnostics


@pytest.mark.parametrize("arguments", [(1, 2), ("text",)])
def test_an_exception_is_the_models_error_and_leaves_it_unchanged(arguments):
    before = [vars(kind)["forward"] for kind in (Base, Block, nn.Linear)]
    model = net(lambda self, x: self.head(self.block.forward(x, *arguments)))
    found, usual = (
        [(each.code, each.message) for each in traced(one).diagnostics if each.severity == "error"]
        for one in (model, net(lambda self, x: self.head(self.block(x, *arguments))))
    )
    assert found == usual != []
    assert [vars(kind)["forward"] for kind in (Base, Block, nn.Linear)] == before
    assert not any("forward" in vars(module) for module in model.modules())


def test_forward_is_still_a_method():
    def forward(self, x):
        assert inspect.ismethod(self.block.forward)
        return self.head(self.block(x))

    report = mv.check(net(forward), X, witness=False)
    assert report.ok and not report.unchecked
