"""Sizes that become plain numbers, and branches on sizes. PyTorch's own symbolic shapes are the oracle."""
# ruff: noqa: E501

import pytest
from real_runs import size_at

from frontends.torch.one_liners import check, errors, real
from support import need_module

torch = need_module("torch")

ESCAPES = {
    "return x[: min(len(x), 2048)]": "f32[min(batch, 2048), 8]",
    "n = len(x);m = min(n, self.most);return x[:m]": "f32[min(batch, 5000), 8]",
    "return cut(x, len(x))": "f32[min(batch, 2048), 8]",
    "return x[: min(int(x.size(0)), 2048)]": "f32[min(batch, 2048), 8]",
    "if int(x.size(0)) == 512:;    x = x[:, :4];return x": "f32[batch, ?]",
    "n = x.size(0);if n in {512, 1024}:;    x = x[:5];return x": "f32[?, 8]",
    "if len(x) in (512, 1024):;    x = x[:5];return x": "f32[?, 8]",
    "n, c = x.shape;return x[: {512: 3}.get(n, n)]": "f32[?, 8]",
    "if len(x) * 2 > LIMIT:;    x = x[::2];return x": "f32[?, 8]",
    "if x.size(0) / 2 > LIMIT:;    x = x[:, :4];return x": "f32[batch, ?]",
    "if math.sqrt(x.size(0)) > 70:;    x = x[::2, :4];return x": "f32[?, ?]",
    "return x[: min(rows(x), 2048)]": "f32[min(batch, 2048), 8]",
    "return x.view(rows(x), -1)": "f32[batch, 8]",
    "return x[: min([len(x), 2048])]": "f32[min(batch, 2048), 8]",
    "if (n := len(x)) > LIMIT:;    x = x[:LIMIT];return x": "f32[min(batch, 3000), 8]",
    "if math.sqrt(x.size(1)) > 2:;    x = x[:, :4];return x": "f32[batch, 4]",
    "for _ in range(2):;    most = sum([LIMIT]);    x = x[: min(len(x), most)];return x": "f32[min(batch, 3000), 8]",
    "if x.size(0) & 511 == 0:;    x = x[:, :4];return x": "f32[batch, ?]",
    "if x.size(0) >> 9 == 3:;    x = x[:, :4];return x": "f32[batch, ?]",
    "n = x.size(0);if n & (n - 1) == 0:;    x = x[:, :4];return x": "f32[?, ?]",
    "if abs(x.size(0) - 512) < 1:;    x = x[:, :4];return x": "f32[?, ?]",
    "return x[: x.size(0) >> 1 << 1]": "f32[2*(batch//2), 8]",
    "return x.view(len(x), -1) / len(x)": "f32[batch, 8]",
    "assert len(x) == len(x + 1);return x": "f32[batch, 8]",
}


def sizes_at_the_guards(module):
    """Batch sizes on both sides of each number that ShapeEnv finds the code to depend on, and the shape at each."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

    shapes, waiting = {}, [2, 7, 512, 1024, 2049, 4901, 6001]
    while waiting and len(shapes) < 40:
        batch = waiting.pop()
        mode = FakeTensorMode(shape_env=(env := ShapeEnv()))
        context = StatelessSymbolicContext([DimDynamic.DYNAMIC, DimDynamic.STATIC])
        x = mode.from_tensor(torch.empty(batch, 8), symbolic_context=context)
        with mode:
            try:
                y = module(x)
            except TypeError:  # a symbolic size has no hash
                y = module(torch.empty(batch, 8))
        edges = {
            abs(int(n)) + step
            for guard in env.guards
            for n in guard.expr.atoms()
            if n.is_Integer
            for step in (-1, 1)
        }
        shapes[batch] = [int(size) for size in y.shape]
        waiting += [n for n in edges if 1 < n < 10**6 and abs(n - batch) > 1 and n not in (*shapes, *waiting)]
    return shapes


@pytest.mark.parametrize("case", ESCAPES)
def test_a_size_that_escapes_gives_no_wrong_formula(tmp_path, case):
    report = check(tmp_path, case, "f32[batch, 8]")
    (output,) = report.outputs.values()
    assert (output, report.diagnostics) == (ESCAPES[case], [])
    for batch, shape in sizes_at_the_guards(real(case)).items():
        for ours, theirs in zip(output.shape, shape, strict=True):
            assert ours is None or size_at(ours, {"batch": batch}) == theirs, batch


def test_a_size_that_is_compared_as_a_tensor_is_tried_on_both_sides(tmp_path):
    case = "if torch.tensor(x.size(0)) == 512:;    x = x[:, :4];return x"
    assert list(check(tmp_path, case, "f32[batch, 8]").outputs.values()) == ["f32[batch, ?]"]


CUT = ":;    x = x[:, :4];return x"
THROUGH_PYTHON = {
    "return torch.cat([x[i : i + 4096] for i in range(0, n, 4096)])": "f32[batch, 8]",
    "return torch.stack([p.sum(0) for p in x.split(4096)])": "f32[(batch + 4095)//4096, 8]",
    "return torch.stack([x[i] for i in range(n) if i < 700])": "f32[?, 8]",
    "for i in range(2000, n)" + CUT: "f32[batch, ?]",
    "return x[: len(x) // 100 + 1]": "f32[batch//100 + 1, 8]",
    "if math.log2(n) > 11" + CUT: "f32[?, ?]",
    "return x[: n // math.gcd(n, 509)]": "f32[?, ?]",
    "return x[: int(math.sqrt(n * n))] / np.sqrt(n) * math.log(n)": "f32[batch, 8]",
    "return x[: np.minimum(n, 2000)]": "f32[min(batch, 2000), 8]",
    "return x.reshape(np.prod(x.shape))": "f32[8*batch]",
    "if max(x.shape) > 2000" + CUT: "f32[batch, ?]",
    "if f'{n}' == '512'" + CUT: "f32[?, ?]",
    "name = f'{n} rows';return x": "f32[batch, 8]",
    "if len(x.split(100)) > 20" + CUT: "f32[batch, ?]",
    "if len(x.unbind(1)) > 2000" + CUT: "f32[batch, 8]",
    "if torch.arange(n).max() == 511" + CUT: "f32[?, ?]",
    "if torch.ones(n).all()" + CUT: "f32[batch, 4]",
    "return x[torch.arange(n) < 2000]": "f32[?, ?]",
    "assert torch.arange(n).max() < 5000;return x": "f32[batch, 8]",
    "return x[: min(max(len(y) for y in [x, x]), 2048)]": "f32[min(batch, 2048), 8]",
    "m = 2;for _ in range(2):;    y = x[: min(m, 2048)];    m = len(x);return y": "f32[min(batch, 2048), 8]",
    "def sizes():;    yield len(x);return x[: min(next(sizes()), 2048)]": "f32[?, ?]",
    "return torch.tensor(list(range(3000))[:n])": "i64[?]",
    "return torch.tensor(([0] * LIMIT)[-n:])": "i64[?]",
    "return torch.tensor(np.zeros((2, 3000))[:, :n])": "f64[2, ?]",
    "return torch.tensor([i for i, _ in zip(range(3000), range(n))])": "i64[?]",
    "return x + x.new_tensor(([0] * 5000)[:n])[:, None]": "f32[batch, 8]",
    "return torch.tensor(list(range(n))[:n])": "i64[batch]",
    "return torch.tensor(list(range(3000))[slice(n)])": "i64[?]",
    "return x.reshape(functools.reduce(operator.mul, x.shape))": "f32[8*batch]",
    "return x[: functools.reduce(math.gcd, [n, 509])]": "f32[?, ?]",
    "return x[: min(operator.index(n), 2048)]": "f32[min(batch, 2048), 8]",
    "return x[: min(copy.copy(n), 2048)]": "f32[min(batch, 2048), 8]",
    "return x[: min(n, 2048, key=abs)]": "f32[?, ?]",
    "return x[list(itertools.islice(range(n), 2048))]": "f32[?, 8]",
    "return x[list(itertools.islice(range(2048), n))]": "f32[min(batch, 2048), 8]",
    "return x[list(itertools.chain(range(n), [0]))]": "f32[batch + 1, 8]",
    "return x[list(itertools.takewhile(lambda i: i < 2048, range(n)))]": "f32[?, 8]",
    "return x[list(filter(lambda i: i < 2048, range(n)))]": "f32[?, 8]",
    "return x[list(itertools.repeat(0, n))[:2048]]": "f32[?, 8]",
    "return torch.stack([x[i, j] for i, j in itertools.product(range(n), range(2))])": "f32[2*batch]",
    "rows = [];for i in range(n):;    rows += [i];return x[rows[:2048]]": "f32[?, 8]",
}


@pytest.mark.parametrize("body", THROUGH_PYTHON)
def test_a_size_that_goes_through_python_gives_a_true_formula_or_none(tmp_path, body):
    report = check(tmp_path, case := f"n = x.size(0);{body}", "f32[batch, 8]")
    (output,) = report.outputs.values()
    assert (output, errors(report)) == (THROUGH_PYTHON[body], [])
    for batch in 2, 100, 509, 512, 701, 2049, 4097:
        for ours, theirs in zip(output.shape, real(case)(torch.zeros(batch, 8)).shape, strict=True):
            assert ours is None or size_at(ours, {"batch": batch}) == theirs, batch


CAPPED = [
    "return {'y': x[: min(n, 2048)]}['y']",
    "if self.most < 0:;    n = 5;return x[: min(n, 2048)]",
    "if self.most > 0:;    m = n;else:;    m = 5;return x[: min(m, 2048)]",
    "if self.most > 0:;    m = 2048;else:;    return x;return x[: min(n, m)]",
    "return x[: min(None or n, 2048)]",
    "try:;    y = x;finally:;    y = x[: min(n, 2048)];return y",
    "for _ in 'a':;    pass;else:;    x = x[: min(n, 2048)];return x",
    "match self.most:;    case 5000:;        x = x[: min(n, 2048)];return x",
    "def head(y):;    return y[: min(n, 2048)];return head(x)",
    "return self.cut(*(x, n))",
    "return x[: np.clip(n, a_min=0, a_max=2048)]",
    "return x[: sorted([sum([n, 0]), 2048])[0]]",
    "d = {'n': n};return x[: min(d['n'], 2048)]",
    "d = {};d['n'] = n;return x[: min(d['n'], 2048)]",
    "f = lambda m: min(m, 2048);return x[: f(n)]",
    "f = lambda: n;return x[: min(f(), 2048)]",
    "f = lambda y: len(y);return x[: min(f(x), 2048)]",
    "def f(m, most=2048):;    return min(m, most);return x[: f(n)]",
    "return x[: max(map(lambda m: min(m, 2048), (n, 1)))]",
    "return x[: min(m for m in (n, 2048))]",
    "return x[: next(min(m, 2048) for m in [n])]",
    "sizes = [m // 1 for m in (n, 8)];return x[: min(sizes[0], 2048), : sizes[1]]",
    "m = 2;for _ in range(2):;    y = x[: min(m, 2048)];    m = n;return y",
    "m = k = 2;for _ in range(3):;    y = x[: min(m, 2048)];    m = k;    k = n;return y",
    "m = 2;i = 0;while i < 2:;    y = x[: min(m, 2048)];    m = n;    i += 1;return y",
    "return x[: functools.reduce(min, [n], 2048)]",
    "return functools.reduce(lambda y, m: y[: min(m, 2048)], [n], x)",
    "return x[: min(functools.reduce(operator.mul, [n, 1]), 2048)]",
    "return x[: functools.partial(min, n)(2048)]",
    "return functools.partial(cut, n=n)(x)",
    "return x[: self.cap(n)]",
    "return x[: functools.cache(min)(n, 2048)]",
    "return x[: min(list(itertools.accumulate([0, n]))[-1], 2048)]",
    "return x[: list(itertools.accumulate([n], func=min, initial=2048))[1]]",
    "return x[: min(itertools.chain([n], [2048]))]",
    "return x[: min(itertools.chain.from_iterable([[n], [2048]]))]",
    "return x[: next(itertools.starmap(min, [(n, 2048)]))]",
    "return x[: next(map(min, [n], [2048]))]",
    "if operator.gt(n, 2048):;    x = x[:2048];return x",
    "return x[: min(operator.itemgetter(0)([n]), 2048)]",
    "return x[: heapq.nsmallest(1, [n, 2048])[0]]",
    "return x[: statistics.median_low([n, 2048])]",
    "return x[: min(dict(a=n, b=2048).values())]",
    "return x[: min(collections.OrderedDict(a=n)['a'], 2048)]",
    "return x[: min(torch.Size([n] + [2048]))]",
]
UNSETTLED = [
    "most = 2048;if self.most < 0:;    most = 5;return x[: min(n, most)]",
    "m = n if self.most > 0 else 9 * n;return x[: min(m, 2048)]",
    "for most in (2048, 4096):;    x = x[: min(most, n)];return x",
    "q, r = divmod(n, 4096);return x[: q + 1]",
    "match n:;    case 512:;        x = x[:4];return x",
    "return x[: min(sum(n for _ in range(1)), 2048)]",
    "def sizes(m):;    yield m;for k in sizes(n):;    x = x[: min(k, 2048)];return x",
    "sizes = [];sizes.append(n);return x[: min(sizes[0], 2048)]",
    "return x[list(range(3000))[:n]]",
    "return x[: functools.reduce(min, [n] + [2048] * 20)]",
    "for a, b in itertools.pairwise([n, 2048]):;    x = x[: min(a, b)];return x",
    "return x[: min(collections.deque([n, 2048]))]",
]


@pytest.mark.parametrize("body", CAPPED + UNSETTLED)
def test_a_length_is_followed_through_any_statement(tmp_path, body):
    setup = "self.cut = torch.no_grad()(cut); self.cap = functools.partial(min, 2048)"
    report = check(tmp_path, f"{setup} | n = len(x);{body}", "f32[batch, 8]")
    (output,) = report.outputs.values()
    assert output == "f32[min(batch, 2048), 8]" if body in CAPPED else output.shape[0] is None


@pytest.mark.parametrize(("count", "output"), [(35, "f32[?, b]"), (6083, "f32[?, b]"), (0, "f32[a, b]")])
def test_an_equation_in_two_names_is_tried_where_it_holds(tmp_path, count, output):
    case = f"if x.numel() == {count}:;    x = x[:1];return x"
    assert list(check(tmp_path, case, "f32[a, b]").outputs.values()) == [output]


def test_a_loop_over_a_length_keeps_its_formula(tmp_path):
    case = "return torch.stack([x[i] if i < len(x) - 1 else x[0] for i in range(len(x))])"
    assert list(check(tmp_path, case, "f32[batch, 8]").outputs.values()) == ["f32[batch, 8]"]


LAYERS = "self.z = nn.Linear(8, 8); self.norm = nn.BatchNorm1d(8) | "


@pytest.mark.parametrize("test", ["x.size(0) == 1", "len(x) == 1", "x.shape[0] < 2", "len(x) == 7", "x.size(0) > 700", "x.size(0) < 700"])  # fmt: skip
def test_a_fault_on_one_way_of_a_branch_is_found(tmp_path, test):
    (found,) = errors(
        check(tmp_path, f"{LAYERS}if {test}:;    x = x[:, :4];return self.z(x)", "f32[batch, 8]")
    )
    assert (found.code, found.node) == ("size-mismatch", "z")
    assert "only comes this way at some sizes" in found.notes[0]


@pytest.mark.parametrize(
    "body",
    [
        "if x.size(0) == 1:;    x = x * 2;return self.norm(x)",
        "if x.size(0) == 1:;    raise ValueError;return self.norm(x)",
        "if x.size(0) > 1:;    x = self.norm(x);return x",
        "if x.size(0) == 1:;    print('alone');return x.squeeze().permute(1, 0)",
        "if x.size(0) > 700:;    x = x * 2;return x + x.new_ones(700, 8)[: x.size(0)]",
    ],
)
def test_a_bound_or_a_refusal_is_no_such_fault(tmp_path, body):
    assert errors(check(tmp_path, LAYERS + body, "f32[batch, 8]")) == []


@pytest.mark.parametrize(
    ("template", "warns"),
    [("f32[seq, 4, 1]", False), ("f32[T, 4, 1]", False), ("f32[src_len, 4, 1]", False), ("f32[batch, 4, 1]", True), ("f32[n, 4, 1]", True)],
)  # fmt: skip
def test_squeeze_is_only_a_risk_to_a_batch(tmp_path, template, warns):
    assert [d.code for d in check(tmp_path, "return x.squeeze()", template).diagnostics] == [
        "squeeze-all"
    ] * warns
