"""A library's layer is one node, with the weights and edges that it really uses. A scripted function is opened."""

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")
labels = need_module("modelviz.graphlib.frontends.torch.emit.labels")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated")


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Net(nn.Module):
    def __init__(self, function, layer):
        super().__init__()
        self.function, self.layer = function, layer
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture(autouse=True)
def layer_is_a_librarys(monkeypatch):
    is_whole = labels.is_whole
    monkeypatch.setattr(labels, "is_whole", lambda module: isinstance(module, Layer) or is_whole(module))


def check(function, layer):
    return mv.check(Net(function, layer), {"x": "f32[batch, 8]"})


def edges(report):
    return {node: list(report.graph.predecessors(node)) for node in report.graph}


def test_the_weights_of_a_module_that_a_layer_is_given_are_used():
    report = check(lambda net, x: net.layer(net.b, net.a(x).relu()), Layer(lambda b, x: x @ b.weight))
    assert (report.diagnostics, report.parameters) == ([], 2 * (64 + 8))


def test_what_a_layer_ignores_or_hands_back_does_not_pass_through_it():
    def forward(net, x):
        first, _, extra = net.layer([net.a(x), net.b(x)], x)
        return first.relu(), extra.tanh()

    found = edges(check(forward, Layer(lambda maps, ignored: [*maps, maps[-1] * 2])))
    assert (found["layer"], found["relu"], found["tanh"]) == (["b"], ["a"], ["layer"])


@pytest.mark.parametrize(
    "function",
    [lambda a, b: a * b.size(1), lambda a, b: a, lambda a, b: torch.vmap(torch.add)(a, b) * 2],
    ids=["measured", "nothing is computed", "under vmap"],
)
def test_any_other_input_keeps_its_edge(function):
    assert edges(check(lambda net, x: net.layer(net.a(x), net.b(x)), Layer(function)))["layer"] == ["a", "b"]


def gate(x, y):
    return x.t().t() * torch.sigmoid(y)


def centre(x, y):
    return x - y.mean(0)


@pytest.mark.parametrize(("function", "codes"), [(gate, []), (centre, ["mixes-samples"])])
def test_a_scripted_function_is_checked_as_its_source_is(function, codes):
    eager, scripted = (
        check(lambda net, x: net.layer(net.a(x), net.b(x)), each)
        for each in (function, torch.jit.script(function))
    )
    assert edges(scripted) == edges(eager) and scripted.diagnostics == eager.diagnostics
    assert [d.code for d in scripted.diagnostics] == codes
