"""A figure names a few steps as a paper would, and leaves out only what a reader can do without."""

import pytest
from pictures.test_idioms import IMAGE, Net, figure, nn, said, torch, weight

FEATURES = {"x": "f32[batch, 8]"}


def titles(view):
    return [box.title for box in view.boxes if box.shape != "fork"]


def sources(view, title):
    names = {box.id: box.title for box in view.boxes}
    return sorted(names[link.source] for link in view.links if names[link.target] == title)


def gate(m, x):
    return 1 - m.a(x).sigmoid()


def twice_less(m, x):
    return 2 - m.a(x).sigmoid()


@pytest.mark.parametrize(
    ("body", "title", "is_shown"),
    [
        (lambda m, x: (m.a(x) * m.b(x)).sum(-1), "Dot product", True),
        (lambda m, x: (m.a(x) * m.b(x)).sum(1), "Dot product", False),
        (lambda m, x: (m.a(x).softmax(1) * m.b(x)).sum(1), "Weighted sum", True),
        (lambda m, x: m.a(x).unsqueeze(1) * m.b(x).unsqueeze(2), "Pairwise products", True),
        (lambda m, x: m.a(x) * m.b(x)[:, :1], "Pairwise products", False),
        (lambda m, x: (m.a(x).var(1) + 1e-5).sqrt(), "Standard deviation", True),
        (lambda m, x: (y := m.a(x)) * y.sigmoid(), "Linear, SiLU", True),
        (lambda m, x: m.a(x) * m.b(x).sigmoid(), "Linear, SiLU", False),
        (lambda m, x: torch.fft.rfft(m.a(x)), "FFT", True),
        (gate, "1 − x", True),
        (twice_less, "1 − x", False),
    ],
)
def test_a_step_is_named_only_where_the_name_is_true(body, title, is_shown):
    assert (title in said(figure(Net(body, a=nn.Linear(8, 8), b=nn.Linear(8, 8))))) == is_shown


@pytest.mark.parametrize(("name", "title"), [("w", "Linear"), ("queries", "MatMul")])
def test_a_product_with_a_weight_is_a_linear_layer_unless_the_weight_is_a_value(name, title):
    model = Net(lambda m, x: x @ getattr(m, name), **{name: weight(8, 4)})
    assert titles(figure(model))[-2] == title


def standardized(m, x):
    mean = x.mean(1, keepdim=True).detach()
    centred = x - mean
    spread = torch.sqrt(centred.var(1, keepdim=True) + 1e-5)
    return m.a(centred / spread) * spread + mean


def test_standardizing_and_undoing_it_are_a_box_each():
    view = figure(Net(standardized, a=nn.Linear(8, 8)))
    assert titles(view) == ["Input", "Standardize", "Linear", "Restore mean and scale", "Output"]
    assert sources(view, "Restore mean and scale") == ["Linear", "Standardize"]


def test_only_a_stop_that_stops_a_gradient_is_drawn_and_dashed():
    def body(m, x):
        return m.b(m.a(x.detach()).detach())

    view = figure(Net(body, a=nn.Linear(8, 4), b=nn.Linear(4, 2)))
    assert titles(view) == ["Input", "Linear", "Stop gradient", "Linear", "Output"]
    assert [link.gradient for link in view.links] == [True, True, False, True]


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(8, 8)

    def forward(self, x, spare):
        return self.a(x)


def test_an_input_that_nothing_takes_is_left_out():
    assert titles(figure(TwoInputs(), {**FEATURES, "spare": "f32[batch, 8]"})) == [
        "Input",
        "Linear",
        "Output",
    ]


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.mean = nn.ConvTranspose2d(3, 3, 2, 2), torch.ones(1, 3, 1, 1)

    def forward(self, x):
        mean = self.mean.type_as(x)
        return self.up(x - mean) + mean


def test_a_constant_that_takes_its_dtype_from_the_input_is_no_skip():
    view = figure(Shifted(), IMAGE)
    assert sum(link.source == "x" for link in view.links) == 1


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 8)

    def forward(self, x):
        return self.embedding(x) / (x != 0).sum(1)[:, None, None]


def test_a_count_of_the_tokens_is_no_way_around_the_embedding():
    assert titles(figure(Tokens(), {"x": "i64[batch, 6]"})) == ["Input", "Embedding", "Output"]


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = nn.Linear(8, 4), nn.Linear(8, 1)

    def forward(self, x):
        policy = torch.distributions.Categorical(logits=self.actor(x), validate_args=False)
        return policy.entropy(), self.critic(x)


def test_a_librarys_call_is_one_box_and_outputs_are_named_as_they_are_returned():
    view = figure(Heads(), FEATURES)
    assert "Categorical" in titles(view)
    assert {box.title for box in view.boxes if box.output} == {"Entropy", "Critic"}


class ConvLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.pad, self.conv = nn.ReflectionPad2d(1), nn.Conv2d(3, 4, 3)

    def forward(self, x):
        return self.conv(self.pad(nn.functional.interpolate(x, scale_factor=2)))


def test_a_class_that_only_wraps_a_layer_is_drawn_as_its_layers():
    view = figure(nn.Sequential(ConvLayer(), nn.ReLU(), nn.MaxPool2d(2), nn.Tanh()), {"input": IMAGE["x"]})
    assert not view.frames
    assert list(said(view).items())[1:4] == [
        ("2× upsample", "3×16×16"),
        ("3×3 conv", "ReLU · 4×16×16"),
        ("2×2 max pool", "Tanh"),
    ]


class AdaIN(nn.Module):
    def forward(self, x):
        return nn.functional.batch_norm(x, None, None, training=True)


def test_an_adaptive_norm_keeps_its_name_and_its_activation():
    model = Net(lambda m, x: m.norm(x).relu() + m.a(x), a=nn.Conv2d(3, 3, 1), norm=AdaIN())
    assert "Adaptive InstanceNorm, ReLU" in said(figure(model, IMAGE))


@pytest.mark.parametrize(
    ("body", "shape"), [(lambda m, x: m.a(x[:, ::2]), "≈n/2×4"), (lambda m, x: m.a(x), "n×4")]
)
def test_a_size_that_is_rounded_says_so(body, shape):
    assert said(figure(Net(body, a=nn.Linear(8, 4)), {"x": "f32[batch, n, 8]"}))["Output"] == shape


def crossed(m, x):
    first = x = m.first(x)
    for layer in m.layers:
        x = first * layer(x) + x
    return x


def test_what_every_copy_takes_from_before_the_first_has_a_line_of_its_own():
    model = Net(crossed, first=nn.Linear(8, 8), layers=nn.ModuleList(nn.Linear(8, 1) for _ in range(3)))
    view = figure(model, FEATURES)
    assert [frame.copies for frame in view.frames] == [3]
    (link,) = (link for link in view.links if link.label == "to every block")
    assert next(box.title for box in view.boxes if box.id == link.target) == "×"


class Gated(nn.Module):
    def __init__(self, dilation):
        super().__init__()
        self.conv, self.out = nn.Conv1d(6, 6, 3, padding=dilation, dilation=dilation), nn.Conv1d(6, 12, 1)

    def forward(self, x):
        residual, skip = self.out(self.conv(x).tanh()).chunk(2, 1)
        return x + residual, skip


def summed(m, x):
    total = None
    for layer in m.layers:
        x, skip = layer(x)
        total = skip if total is None else skip + total
    return m.head(total)


def test_a_sum_that_begins_as_none_does_not_set_the_first_block_apart():
    model = Net(summed, layers=nn.ModuleList(Gated(2**n) for n in range(6)), head=nn.Conv1d(6, 1, 1))
    (frame,) = figure(model).frames
    assert (frame.copies, frame.detail) == (6, "dilation 1 to 32")


class Residual(nn.Module):
    def __init__(self, dilation=1):
        super().__init__()
        self.a, self.b = nn.Conv1d(6, 6, 3, padding=dilation, dilation=dilation), nn.Conv1d(6, 6, 1)

    def forward(self, x):
        return x + self.b(self.a(x).relu())


def test_dilations_are_given_over_all_the_rounds_of_a_cycle():
    rounds = (nn.Sequential(*(Residual(2**n) for n in range(4))) for _ in range(2))
    model = Net(lambda m, x: m.rounds(m.a(x)), a=nn.Conv1d(6, 6, 1), rounds=nn.Sequential(*rounds))
    asides = [box.aside for box in figure(model, layout="insets").boxes if "dilation" in box.aside]
    assert len(asides) == 2 and all("dilation 1 to 8" in aside for aside in asides)


def test_a_concatenation_of_a_repeats_outputs_says_how_many():
    def body(m, x):
        return torch.cat([x := layer(x) for layer in m.layers], 1)

    assert said(figure(Net(body, layers=nn.ModuleList(Residual() for _ in range(4)))))["Concat"] == "of all 4"


def test_a_head_that_runs_on_each_level_is_drawn_once():
    def body(m, x):
        levels = [x := down(x) for down in m.downs]
        return torch.cat([m.score(m.shared(level).relu()).flatten(1) for level in levels], 1)

    downs = nn.ModuleList(nn.Conv2d(3, 3, 2, 2) for _ in range(3))
    view = figure(
        Net(body, downs=downs, shared=nn.Conv2d(3, 4, 3, padding=1), score=nn.Conv2d(4, 1, 1)), IMAGE
    )
    assert titles(view).count("1×1 conv") == 1 and "for 3 inputs" in view.frames[0].detail


class NoisyLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.mu, self.sigma = weight(8, 8), weight(8, 8)

    def forward(self, x):
        return nn.functional.linear(x, self.mu + self.sigma * torch.randn(8, 8))


def test_a_layer_that_works_out_its_own_weights_is_one_box():
    model = Net(lambda m, x: m.fc2(m.fc1(x).relu()), fc1=NoisyLinear(), fc2=nn.Linear(8, 2))
    assert titles(figure(model, FEATURES)) == ["Input", "Linear, ReLU", "Linear", "Output"]
    assert figure(model, FEATURES).boxes[1].aside == "noisy"


class Factorized(nn.Module):
    def __init__(self, is_usual):
        super().__init__()
        self.qkv, self.is_usual = nn.Linear(8, 24), is_usual

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return (q @ k.mT).softmax(-1) @ v if self.is_usual else q @ (k.softmax(1).mT @ v)


@pytest.mark.parametrize("is_usual", [False, True])
def test_queries_keys_and_values_are_labelled_unless_attention_is_the_usual_kind(is_usual):
    view = figure(
        Net(
            lambda m, x: m.b(m.mixer(m.a(x))),
            a=nn.Linear(8, 8),
            b=nn.Linear(8, 8),
            mixer=Factorized(is_usual),
        )
    )
    assert {link.label for link in view.links} - {""} == (set() if is_usual else {"Q", "K", "V"})
    assert ("Dot-product attention" in titles(view)) == is_usual


def sampled(m, x):
    mean, spread = m.a(x), m.b(x).exp()
    return m.c(mean + spread * torch.randn_like(mean))


def test_the_noise_of_a_sample_is_drawn():
    view = figure(Net(sampled, a=nn.Linear(8, 4), b=nn.Linear(8, 4), c=nn.Linear(4, 8)), FEATURES)
    assert any("randn_like" in node for box in view.boxes for node in box.nodes)


class Coupling(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Linear(8, 8)
        self.register_buffer("mask", torch.arange(8.0) % 2)

    def forward(self, x):
        return x + self.shift(x * self.mask) * (1 - self.mask)


def test_a_modules_own_mask_is_drawn():
    assert titles(figure(Coupling(), FEATURES))[1:4] == ["× mask", "Linear", "× (1 − mask)"]


class GradReverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_a_function_that_only_changes_the_gradient_is_drawn():
    model = Net(lambda m, x: m.b(GradReverse.apply(m.a(x))), a=nn.Linear(8, 4), b=nn.Linear(4, 2))
    assert "Gradient reverse" in titles(figure(model))


def recurrent(m, x):
    state = m.first(x[:, 0])
    for step in range(6):
        state = m.gate(state).sigmoid() * state + m.write(x[:, step])
    return state


def test_a_state_that_several_boxes_take_arrives_in_one():
    view = figure(Net(recurrent, first=nn.Linear(8, 4), gate=nn.Linear(4, 4), write=nn.Linear(8, 4)))
    (state,) = (box for box in view.boxes if box.title == "Previous state")
    assert [link.target for link in view.returns] == [state.id]
    assert sum(link.source == state.id for link in view.links) == 2


def stats_go_on(m, x):
    mean, spread = x.mean(1, keepdim=True), x.std(1, keepdim=True)
    return m.a((x - mean) / spread) + m.b(mean * spread)


def spread_of_another(m, x):
    return m.a((x - x.mean(1, keepdim=True)) / m.b(x).std(1, keepdim=True))


def straight_through(m, x):
    h = m.a(x)
    return h + (m.b(x) - h).detach()


def stop_goes_on(m, x):
    h = m.a(x)
    difference = (m.b(x) - h).detach()
    return (h + difference) * difference.exp()


def by_sums(m, x):
    p, q = m.a(x), m.b(x)
    return (p / p.sum(-1, keepdim=True)) @ (q / q.sum(-1, keepdim=True)).mT


@pytest.mark.parametrize(
    ("body", "shown", "not_shown"),
    [
        (lambda m, x: (h := m.a(x))[..., :4] * h[..., 4:].sigmoid(), "Sigmoid", "SiLU"),
        (lambda m, x: (h := m.a(x)) * (1.702 * h).sigmoid(), "Sigmoid", "SiLU"),
        (lambda m, x: torch.einsum("btd,td->btd", m.a(x), m.w), "W", "Linear × 2"),
        (lambda m, x: m.b(torch.cat([(h := m.a(x))[:, 1:], h[:, :-1]], 1)), "Concat", "of both"),
        (lambda m, x: nn.functional.linear(x, m.b(m.w).relu()), "Linear, ReLU", "MatMul"),
        (stats_go_on, "Mean pool", "Standardize"),
        (spread_of_another, "Standard deviation", "Standardize"),
        (straight_through, "Straight-through", "Stop gradient"),
        (stop_goes_on, "Stop gradient", "Straight-through"),
        (by_sums, "Divide by the sum", "Cosine similarity"),
    ],
)
def test_what_only_looks_like_an_idiom_keeps_its_steps(body, shown, not_shown):
    words = said(figure(Net(body, a=nn.Linear(8, 8), b=nn.Linear(8, 8), w=weight(6, 8))))
    assert shown in words and not_shown not in str(words)


def test_calls_of_shared_layers_stay_apart_if_a_step_differs():
    def body(m, x):
        return torch.cat([nn.functional.avg_pool1d(m.a(x[:, n:]), n + 2).flatten(1) for n in range(3)], 1)

    assert titles(figure(Net(body, a=nn.Linear(8, 8)))).count("1D avg pool") == 3


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(3, 3, 3, padding=1) for _ in range(3))
        self.norm = nn.BatchNorm2d(3)

    def forward(self, x):
        return self.c(self.b(self.norm(self.a(x)).relu()))


def test_a_closed_block_does_not_give_all_its_layers_the_norm_of_one():
    model = Net(lambda m, x: m.head(m.stem(x)).tanh() + x, stem=Stem(), head=nn.Conv2d(3, 3, 1))
    assert said(figure(model, IMAGE, depth=0))["Stem"] == "3×3 conv × 3"


def last_of_the_layers(m, x):
    return m.c(torch.stack([m.a(x), m.b(x)], 1)[:, -1])


def test_a_pick_from_a_stack_is_no_token():
    model = Net(last_of_the_layers, a=nn.Linear(8, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 2))
    assert "Select last" in titles(figure(model, FEATURES))
