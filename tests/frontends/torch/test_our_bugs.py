"""An exception in our own rules is seen as `internal`. Only `NoRule` means that a rule has no answer."""

import functools

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")

from modelviz.graphlib.frontends.torch.lower.calls import LOWERINGS  # noqa: E402
from modelviz.graphlib.ir.lowering import NoRule  # noqa: E402

nn, F = torch.nn, torch.nn.functional
BUGS = [AttributeError, IndexError, KeyError, TypeError, ValueError, ZeroDivisionError]


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def raising(kind):
    def rule(call, *arguments: object):
        raise kind("planted")

    return rule


def codes(function, template):
    return [each.code for each in mv.check(Net(function), {"x": template}).diagnostics]


@pytest.mark.parametrize("template", ["f32[2, 8]", "f32[batch, 8]"])
@pytest.mark.parametrize("kind", BUGS)
def test_a_bug_in_a_lowering_is_seen_and_the_rest_is_still_checked(monkeypatch, kind, template):
    monkeypatch.setitem(LOWERINGS, "tanh", raising(kind))
    report = mv.check(Net(lambda x: x.tanh().softmax(5)), {"x": template})
    assert [(each.code, each.node) for each in report.diagnostics] == [
        ("internal", "tanh"),
        ("axis", "softmax"),
    ]
    assert "planted" in report.diagnostics[0].message


def test_a_bug_is_seen_in_the_lowering_of_each_call_of_a_model(monkeypatch):
    layers = nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.MaxPool1d(2), nn.TransformerEncoderLayer(8, 2, 8)
    module, used = nn.Sequential(*layers, nn.Flatten(), nn.LogSoftmax(1)), set()

    def noting(rule):
        return functools.wraps(rule)(
            lambda call, *more, **named: used.add(call.stem) or rule(call, *more, **named)
        )

    for name, rule in LOWERINGS.items():
        monkeypatch.setitem(LOWERINGS, name, noting(rule))
    assert "internal" not in codes(module, "f32[2, 3, 18]") and len(used) > 10
    for name in sorted(used):
        with monkeypatch.context() as patch:
            patch.setitem(LOWERINGS, name, raising(IndexError))
            assert "internal" in codes(module, "f32[2, 3, 18]"), name


@pytest.mark.parametrize("kind", BUGS)
def test_a_bug_in_an_ops_rule_is_seen(monkeypatch, kind):
    monkeypatch.setattr(mv.Transpose, "infer", raising(kind))
    assert "internal" in codes(lambda x: x.T, "f32[batch, 8]")


def test_a_lowering_may_decline(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "tanh", raising(NoRule))
    report = mv.check(Net(torch.tanh), {"x": "f32[batch, 8]"})
    assert (report.diagnostics, list(report.outputs.values())) == ([], ["f32[batch, 8]"])


@pytest.mark.parametrize("template", ["f32[2, 4, 6, 6]", "f32[batch, 4, 6, 6]"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cat(x, x),
        lambda x: x.transpose(0, 9),
        lambda x: x.split(2, 1.5),
        lambda x: x.sum().unbind(-1),
        lambda x: F.pixel_shuffle(x, 0),
        lambda x: F.avg_pool2d(x, (2, 1.5)),
        lambda x: F.max_pool2d(x, 2, padding=(None,)),
        lambda x: F.linear(x.sum(), torch.ones(2, 2)),
        lambda x: F.group_norm(x.sum(), 1),
    ],
)
def test_a_malformed_call_is_the_models_fault_and_not_ours(function, template):
    report = mv.check(Net(function), {"x": template})
    assert [each.severity for each in report.diagnostics] == ["error"]
