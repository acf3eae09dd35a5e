"""`mv.check` on a live module leaves the caller's program as it was."""

import functools
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import modelviz as mv
from modelviz.graphlib.frontends.common.given_inputs import read_inputs
from modelviz.graphlib.load.target import load
from support import need_module

torch = need_module("torch")
nn = torch.nn

TABLES, TABLE, LENGTH, SEEN = {}, None, 0, []


@functools.lru_cache
def bounded(n, device):
    return torch.linspace(0, 1, n, device=device)


@functools.cache
def unbounded(n):
    return torch.arange(n), torch.ones(n)


def in_a_dict(self, x):
    return TABLES.setdefault(x.shape[-1], torch.ones(x.shape[-1]))


def in_a_global(self, x):
    global TABLE, LENGTH
    if x.shape[-1] > LENGTH:
        TABLE, LENGTH = torch.ones(x.shape[-1]), x.shape[-1]
    return TABLE[: x.shape[-1]]


def in_an_object(self, x):
    if self.cache.t is None:
        self.cache.t = torch.ones(x.shape[-1])
    return self.cache.t


def in_the_class(self, x):
    if not hasattr(type(self), "table"):
        type(self).table = torch.ones(x.shape[-1])
    return self.table


def in_a_default(self, x, kept={}):  # noqa: B006
    return kept.setdefault("rows", [torch.ones(x.shape[-1])])[0]


def in_another_module(self, x):
    return vars(sys.modules["json"]).setdefault("tables", {}).setdefault("t", (torch.ones(x.shape[-1]),))[0]


CACHES = [
    lambda self, x: bounded(x.shape[-1], x.device),
    lambda self, x: unbounded(x.shape[-1])[1],
    *(in_a_dict, in_a_global, in_an_object, in_the_class, in_a_default, in_another_module),
]


@pytest.mark.parametrize("cached", CACHES)
def test_no_made_up_tensor_stays_in_a_cache(cached, monkeypatch):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = types.SimpleNamespace(t=None)

        def forward(self, x):
            return x + cached(self, x)

    monkeypatch.setattr(sys.modules["json"], "tables", {}, raising=False)
    net = Net()
    assert mv.check(net, {"x": "f32[b, 4]"}).outputs == {"add": "f32[b, 4]"}
    assert net(torch.ones(2, 4)).device.type == "cpu"


def test_what_a_hook_kept_from_a_real_call_is_put_back():
    net, kept = nn.Sequential(nn.Linear(4, 4)), {}
    net[0].register_forward_hook(lambda module, args, result: kept.update(last=result))
    real = net(torch.ones(2, 4))
    mv.check(net, {"x": "f32[b, 4]"})
    assert kept["last"] is real


def test_nested_attributes_are_put_back():
    class Counts(nn.Module):
        def __init__(self):
            super().__init__()
            self.history, self.counts, self.state = [[]], numpy.zeros(2), {"seen": {1}}

        def forward(self, x):
            self.history[0].append(x.shape[0])
            self.counts += 1
            self.state["seen"].add(2)
            SEEN.append(x.dim())
            return x

    net = Counts()
    mv.check(net, {"x": "f32[2]"})
    assert (net.history, net.counts.tolist(), net.state) == ([[]], [0, 0], {"seen": {1}})
    assert set(SEEN) == {1}  # the program's own list, with nothing made up in it, may be another thread's


def test_threads_get_the_same_result_and_leave_no_patch():
    def net():
        return nn.Sequential(*[nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(10)])

    def job(number):
        if number % 3 == 0:
            return str(net()(torch.ones(2, 4)).device)
        return mv.check(shared if number % 2 else net(), {"input": "f32[b, 4]"}).to_dict()

    shared, before = net(), (nn.Module.__call__, torch.autocast.__init__, sys.stdout, torch.get_num_threads())
    alone = job(1)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(18))) == ["cpu", alone, alone] * 6
    assert (nn.Module.__call__, torch.autocast.__init__, sys.stdout, torch.get_num_threads()) == before


def test_a_run_after_the_check_keeps_what_the_program_has_changed_since():

    module = nn.Sequential(nn.Linear(4, 4))
    model = load(module, read_inputs(["f32[batch, 4]"]))
    module.step = 7
    assert model.nodes[-1].op.effect() is None  # this runs the module again
    assert module.step == 7
