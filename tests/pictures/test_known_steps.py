"""Message passing, blends, shifts and tuples have a reader's words, and their look-alikes don't."""

import pytest
from pictures.test_designs import TOKENS, figure, titles
from pictures.test_flow import labels, model
from pictures.test_lookalikes import Holder, linears

import modelviz as mv
from modelviz.render.picture.fold.words.classes import class_title
from modelviz.render.picture.fold.words.names import as_input, as_title, as_variable, uncapitalised

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

GRAPH = {"x": "f32[10,8]", "edge_index": "i64[2,30]"}


def said(view):
    return {box.title: box.aside for box in view.boxes}


def degrees(h, sources, targets):
    scale = torch.zeros(10).index_add(0, targets, torch.ones(30)).pow(-0.5)
    return (scale[sources] * scale[targets]).view(-1, 1) * h[sources]


def on_a_graph(message, start=torch.zeros_like, rounds=1):
    def forward(self, x, edge_index):
        sources, targets = edge_index
        total = h = self.layers[0](x)
        for _ in range(rounds):
            h = start(h).index_add(0, targets, message(h, sources, targets))
            total = total + h
        return self.layers[1](total)

    return figure(model(forward, layers=linears(2)), GRAPH)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (lambda h, sources, targets: h[sources], "sum over neighbours"),
        (degrees, "sum over neighbours · degree-normalised"),
        (lambda h, sources, targets: h[sources] * h.sum(1, True)[targets], "weighted sum over neighbours"),
    ],
)
def test_message_passing_says_how_it_aggregates(message, words):
    boxes = said(on_a_graph(message))
    assert boxes["Message passing"] == words
    assert {"Node features", "Graph edges"} <= boxes.keys()


SCALES = [
    (lambda count: count.pow(2), False),
    (lambda count: count / 2, False),
    (lambda count: 1 / count, True),
    (lambda count: 1.0 / count.pow(0.5), True),
    (lambda count: torch.ones(10) / count, True),
    (lambda count: count.rsqrt(), True),
    (lambda count: count.pow_(-0.5), True),
]


@pytest.mark.parametrize(("scale", "is_normalised"), SCALES)
def test_only_a_division_by_the_degree_normalises(scale, is_normalised):
    def message(h, sources, targets):
        return scale(torch.zeros(10).index_add(0, targets, torch.ones(30)))[targets][:, None] * h[sources]

    assert ("degree-normalised" in said(on_a_graph(message))["Message passing"]) == is_normalised


def test_a_longer_message_keeps_its_steps():
    def forward(self, x, edge_index):
        messages = self.layers[0](x)[edge_index[0]].relu()
        return torch.zeros_like(x).index_add(0, edge_index[1], messages)

    view = figure(model(forward, layers=linears(1)), GRAPH)
    assert {"ReLU", "Sum over neighbours"} <= set(titles(view))


def test_a_sum_of_a_nodes_own_rows_or_onto_them_is_no_sum_over_neighbours():
    own = on_a_graph(lambda h, sources, targets: h[targets])
    onto = on_a_graph(lambda h, sources, targets: h[sources], start=torch.relu)
    assert "neighbours" not in str((said(own), said(onto)))


def test_the_rounds_of_message_passing_meet_in_one_sum():
    view = on_a_graph(lambda h, sources, targets: h[sources], rounds=3)
    assert sum(box.id.startswith("add") for box in view.boxes) == 1


def gated(mix):
    def forward(self, x):
        return mix(self.value(x), x, self.switch(x).sigmoid())

    return figure(model(forward, value=nn.Linear(8, 8), switch=nn.Linear(8, 8)), TOKENS)


def usual(a, b, g):
    return a * g + b * (1 - g)


def turned(a, b, g):
    return (1.0 - g) * b + g * a


def from_two(a, b, g):
    return a * g + b * (2 - g)


def less_one(a, b, g):
    return a * g + b * (g - 1)


def of_another(a, b, g):
    return a * g + b * (1 - g.cos())


def beside_another(a, b, g):
    return a * g + b * (g - 1) + (1 - b)


def subtracted(a, b, g):
    return torch.add(a * g, b * (1 - g), alpha=-1)


def by_keywords(a, b, g):
    return torch.lerp(weight=g, input=a, end=b)


def twice(self, a):
    b, g = self.value(a), self.switch(a).sigmoid()
    rest = 1 - g
    return self.first(a * g + b * rest), self.second(b * g + a * rest)


def test_two_blends_may_share_their_complement():
    view = figure(model(twice, **dict(zip(("value", "switch", "first", "second"), linears(4)))), TOKENS)
    assert titles(view).count("Blend") == 2 and "1 − x" not in titles(view)


@pytest.mark.parametrize("mix", [usual, turned, torch.lerp, by_keywords])
def test_a_blend_is_one_box_whose_gate_has_a_label(mix):
    view = gated(mix)
    assert "Blend" in titles(view) and "1 − x" not in titles(view)
    assert {link.source for link in view.links if link.label == "gate"} == {"switch"}


@pytest.mark.parametrize("mix", [from_two, less_one, of_another, beside_another, subtracted])
def test_other_sums_of_products_are_no_blend(mix):
    assert "Blend" not in titles(gated(mix))


def stepping(self, x):
    h = torch.zeros(x.shape[0], 8)
    for step in x.unbind(1):
        z = self.switch(step + h).sigmoid()
        h = (1 - z) * h + z * self.value(step).tanh()
    return h


def test_a_loop_that_blends_into_zeros_is_drawn_once():
    view = figure(model(stepping, value=nn.Linear(8, 8), switch=nn.Linear(8, 8)), {"x": "f32[2,6,8]"})
    assert titles(view).count("Blend") == 1


def with_the_last_token(self, x):
    return self.layers[0](x * self.mix + self.shift(x) * (1 - self.mix))


@pytest.mark.parametrize("shift", [nn.ZeroPad2d((0, 0, 1, -1)), lambda x: F.pad(x, (0, 0, -2, 2))])
def test_a_learned_blend_with_a_shift(shift):
    net = model(with_the_last_token, layers=linears(1), shift=shift, mix=nn.Parameter(torch.ones(8)))
    view = figure(net, TOKENS)
    assert titles(view) == ["Input", "Shift", "Blend", "Linear", "Output"]
    assert said(view)["Blend"] == "learned ratio" and labels(view) == []


@pytest.mark.parametrize("sides", [(0, 0, 1, 1), (0, 0, 0, 0), (0, 0, 0, -1)])
def test_other_padding_is_no_shift(sides):
    net = model(lambda self, x: self.layers[0](self.pad(x)), layers=linears(1), pad=nn.ZeroPad2d(sides))
    assert "Shift" not in titles(figure(net, TOKENS))


def rescaled(self, x):
    with torch.no_grad():
        self.fc.weight.div_(2)
    return self.fc(x)


def rescaled_and_tied(self, x):
    return rescaled(self, x).relu() @ self.fc.weight


def test_a_weight_that_is_rescaled_in_place_stays_in_its_layer():
    view = figure(model(rescaled, fc=nn.Linear(8, 8)), TOKENS)
    assert titles(view) == ["Input", "Linear", "Output"] and "shared" not in str(said(view))
    assert "shared" in str(figure(model(rescaled_and_tied, fc=nn.Linear(8, 8)), TOKENS).boxes)


class DelayAttention(Holder):
    def forward(self, x):
        q, k, v = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        scores = self.compare(q, k)
        for delay in range(12):
            v = v.roll(delay, 1) * scores.tanh()
        return self.out_proj(v)


def by_fft(q, k):
    return torch.fft.irfft(torch.fft.rfft(q, dim=1) * torch.fft.rfft(k, dim=1).conj(), q.shape[1], dim=1)


@pytest.mark.parametrize(("compare", "is_usual"), [(by_fft, False), (lambda q, k: q @ k.mT @ k, True)])
def test_attention_without_a_product_has_the_words_of_its_class(compare, is_usual):
    def attention():
        return DelayAttention(
            compare=compare, **dict(zip(("q_proj", "k_proj", "v_proj", "out_proj"), linears(4)))
        )

    net = nn.Sequential(*(layer for _ in range(5) for layer in (attention(), nn.LayerNorm(8))))
    boxes = said(figure(net, {"x": "f32[2,16,8]"}))
    assert any("self-attention" in title.lower() for title in boxes) == is_usual
    assert is_usual or boxes["Delay attention"] == "by FFT"


def unpacks(self, pair):
    audio, text = pair
    return self.layers[0](audio) * text


def swaps_first(self, pair):
    pair = pair[::-1]
    audio, text = pair
    return self.layers[0](audio) * text


def joins(self, tables):
    return self.layers[0](torch.cat(tables, 1))


@pytest.mark.parametrize(
    ("forward", "name", "inputs"),
    [
        (unpacks, "pair", ["Audio", "Text"]),
        (swaps_first, "pair", ["Pair.0", "Pair.1"]),
        (joins, "tables", ["Tables × 2"]),
    ],
)
def test_the_members_of_a_tuple(forward, name, inputs):
    view = figure(model(forward, layers=linears(1)), {f"{name}.{at}": "f32[2,4,8]" for at in range(2)})
    assert sorted(box.title for box in view.boxes if box.is_input) == inputs


def test_a_tuple_of_templates_is_told_the_right_form():
    with pytest.raises(mv.ModelvizError, match=r"'x\.0=f32\[2,3\]' and 'x\.1=i64\[2\]'"):
        mv.check(nn.Linear(3, 3), {"x": "(f32[2,3], i64[2])"})


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("seq_var", "Sequence"),
        ("user_input", "User"),
        ("input_tensor", "Input"),
        ("log_var", "Log-variance"),
        ("noise_var", "Noise var"),
        ("decoder_input", "Decoder input"),
    ],
)
def test_an_input_loses_the_word_for_its_type(name, title):
    assert as_input(name, (2, 5), ()) == title


def test_terms_and_proper_names():
    assert (as_variable("nll"), as_variable("log_det")) == ("Negative log-likelihood", "Log-determinant")
    assert (
        as_title("random_fourier_features")
        == class_title("RandomFourierFeatures")
        == "Random Fourier features"
    )
    assert uncapitalised("Gaussian noise") == "Gaussian noise"
