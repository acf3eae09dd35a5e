"""A figure gives a few operations the name that a paper would, and only where that name is true."""

import pytest
from pictures.geometry import flaws

from modelviz.render.picture.draw import Picture
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.view import Options
from support import need_module, report_of

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional

TOKENS, IMAGE = {"x": "f32[batch, 6, 8]"}, {"x": "f32[batch, 3, 8, 8]"}


class Net(nn.Module):
    """Runs `body`, with these modules and weights as its attributes."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.body(self, x)


def weight(*shape):
    return nn.Parameter(torch.ones(shape))


def figure(model, inputs=TOKENS, **options):
    options = Options(style="compact", hide=("messages",), **options)
    view = Picture(report_of(model, inputs), options).view
    assert not list(flaws(view, lay_out(view, options)))
    return view


def said(view):
    return {box.title: box.aside for box in view.boxes if box.shape != "fork"}


@pytest.mark.parametrize(
    ("body", "shape", "title"),
    [
        (lambda m, x: x + m.gamma * m.a(x), (8,), "LayerScale"),
        (lambda m, x: m.a(x) * m.gamma.exp(), (), "Learned scale"),
        (lambda m, x: x + m.gamma * m.a(x), (6, 8), "Gamma"),
    ],
)
def test_a_weight_that_only_scales_is_part_of_its_product(body, shape, title):
    titles = said(figure(Net(body, a=nn.Linear(8, 8), gamma=weight(*shape))))
    assert titles.keys() & {"LayerScale", "Learned scale", "Gamma"} == {title}


@pytest.mark.parametrize(
    ("step", "title"),
    [
        (lambda y, x: y / y.norm(dim=-1, keepdim=True), "Normalize"),
        (lambda y, x: y / y.pow(2).sum(-1, keepdim=True).sqrt(), "Normalize"),
        (lambda y, x: y / x.norm(dim=-1, keepdim=True), "÷"),
        (lambda y, x: torch.tanh(y / 30.0) * 30.0, "Soft cap (tanh)"),
        (lambda y, x: torch.tanh(y) * 2.0, "Scaled tanh"),
        (lambda y, x: torch.tanh(y), "Linear, Tanh"),
    ],
)
def test_a_step_has_its_usual_name(step, title):
    assert title in said(figure(Net(lambda m, x: step(m.a(x), x), a=nn.Linear(8, 8))))


def to_patches(x):
    return x.reshape(-1, 3, 4, 2, 4, 2).permute(0, 2, 4, 1, 3, 5).reshape(-1, 16, 12)


def to_image(x):
    return x.reshape(-1, 4, 4, 3, 2, 2).permute(0, 3, 1, 4, 2, 5).reshape(-1, 3, 8, 8)


def test_patches_are_cut_and_put_together_in_sight():
    view = figure(Net(lambda m, x: to_image(m.a(to_patches(x))), a=nn.Linear(12, 12)), IMAGE)
    assert list(said(view)) == ["Image", "Patchify", "Linear", "Unpatchify", "Output"]


def test_a_plain_reshape_of_an_image_makes_no_patches():
    assert "Patchify" not in said(
        figure(Net(lambda m, x: m.a(x.reshape(-1, 16, 12)), a=nn.Linear(12, 2)), IMAGE)
    )


def test_the_tokens_that_a_head_takes_are_counted():
    model = Net(lambda m, x: m.head(m.norm(x)[:, -2:]), norm=nn.LayerNorm(8), head=nn.Linear(8, 3))
    assert "Select 2 tokens" in said(figure(model))


@pytest.mark.parametrize(("first", "mixes"), [(nn.LayerNorm(8), True), (nn.Conv1d(6, 6, 1), False)])
def test_a_linear_layer_is_across_tokens_only_if_the_features_were_last(first, mixes):
    model = Net(lambda m, x: m.b(m.a(x).transpose(1, 2)).transpose(1, 2), a=first, b=nn.Linear(6, 6))
    assert ("across tokens" in said(figure(model))["Linear"]) == mixes


def test_three_terms_are_one_sum_and_a_sum_that_begins_at_zero_has_no_first_step():
    model = Net(
        lambda m, x: sum(each(x) for each in (m.a, m.b, m.c)), a=nn.Linear(8, 8), b=nn.ReLU(), c=nn.Tanh()
    )
    view = figure(model)
    (total,) = (box for box in view.boxes if box.family == "arithmetic")
    assert total.title == "+" and sum(link.target == total.id for link in view.links) == 3


def test_a_sum_that_another_layer_takes_stays_apart():
    def body(m, x):
        first = m.a(x) + x
        return first + m.b(first)

    view = figure(Net(body, a=nn.Linear(8, 8), b=nn.Linear(8, 8)))
    assert [box.title for box in view.boxes].count("+") == 2


class Attention(nn.Module):
    def __init__(self, shared, is_biased=False):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(8, 8), nn.Linear(8, 2 * shared), nn.Linear(8, 2 * shared)
        self.table = nn.Embedding(6, 4) if is_biased else None

    def forward(self, x):
        q, k, v = (each(x).unflatten(-1, (-1, 2)).transpose(1, 2) for each in (self.q, self.k, self.v))
        k, v = (each.repeat_interleave(4 // each.shape[1], 1) for each in (k, v))
        scores, steps = q @ k.transpose(2, 3), torch.arange(6)
        if self.table:
            bias = self.table((steps[:, None] - steps).abs()).permute(2, 0, 1)
            scores = torch.tanh(scores) + bias + torch.where(steps[:, None] >= steps, 0.0, -1e9)
        return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    ("attention", "aside"),
    [
        (Attention(4), "4 heads"),
        (Attention(2), "4 query heads, 2 key-value"),
        (Attention(4, is_biased=True), "4 heads · causal"),
    ],
)
def test_attention_that_is_written_out_gives_its_heads_and_takes_in_its_projection(attention, aside):
    view = figure(nn.Sequential(attention, nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU()), depth=0)
    assert said(view)["Self-attention"] == aside and "Linear" not in said(view)


def test_a_norm_with_a_computed_scale_and_shift_is_one_box():
    def body(m, x):
        condition = m.pool(x.mean(1, keepdim=True))
        shift, scale = m.linear(F.silu(condition)).chunk(2, -1)
        return m.norm(x) * (1 + scale) + shift

    model = Net(body, pool=nn.LayerNorm(8), linear=nn.Linear(8, 16), norm=nn.LayerNorm(8))
    assert list(said(figure(model)))[-2:] == ["Adaptive LayerNorm", "Output"]


class Level(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 3, 3, 2, 1)

    def forward(self, x):
        skip = self.a(x).relu()
        return self.b(skip), skip


class Merge(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(9, 3, 1)

    def forward(self, x, *skips):
        return self.conv(torch.cat([F.interpolate(x, scale_factor=2), *skips], 1))


def test_the_input_of_a_level_goes_with_its_skips():
    def body(m, x):
        x = m.first(x)
        y, skip = m.down(x)
        return m.up(m.middle(y), x, skip)

    model = Net(body, first=nn.Conv2d(3, 3, 1), down=Level(), middle=nn.Conv2d(3, 3, 1), up=Merge())
    view = figure(model, IMAGE, depth=0)
    assert {link.source for link in view.links if link.target == "up"} == {"down", "middle"}
    detailed = Picture(report_of(model, IMAGE), Options(depth=0)).view
    assert {link.source for link in detailed.links if link.target == "up"} == {"first", "down", "middle"}


class Conditioned(nn.Module):
    def __init__(self, width, takes_text):
        super().__init__()
        self.a, self.b, self.takes_text = nn.Linear(width, width + 1), nn.Linear(8, width + 1), takes_text

    def forward(self, x, time, text):
        return self.a(x) + self.b(time * text if self.takes_text else time)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Conditioned(8 + n, n != 2) for n in range(5))

    def forward(self, x, time, text):
        for block in self.blocks:
            x = block(x, time, text)
        return x


def test_two_values_that_feed_most_blocks_meet_and_run_on_as_one_line():
    view = figure(Denoiser(), dict.fromkeys(("x", "time", "text"), "f32[batch, 8]"), depth=0)
    (bundle,) = (box.id for box in view.boxes if box.title == "Conditioning")
    assert {link.source for link in view.links if link.target == bundle} == {"time", "text"}
    assert sum(link.source == bundle for link in view.links) == 5


class Guided(Denoiser):
    def __init__(self):
        super().__init__()
        self.mixer = Conditioned(8, True)
        self.mixer.a, self.mixer.b = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x, time, text):
        return super().forward(x, self.mixer(time, time, text), text)


def test_a_value_that_also_feeds_the_other_one_keeps_its_own_line():
    view = figure(Guided(), dict.fromkeys(("x", "time", "text"), "f32[batch, 8]"), depth=0)
    assert ("text", "mixer") in [link[:2] for link in view.links] or "text" in "".join(
        b.tag for b in view.boxes
    )


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return x + self.mix(self.embed(x).sin())


def test_a_repeat_is_not_said_to_share_what_only_one_copy_shares():
    model = Net(
        lambda m, x: m.blocks(x) * m.blocks[0].embed(x), blocks=nn.Sequential(Block(), Block(), Block())
    )
    assert not any("shared" in box.aside for box in figure(model, depth=2).boxes)
    boxes = Picture(report_of(model, TOKENS), Options(depth=2)).view.boxes
    marks = [(box.frame, word) for box in boxes for word in box.details if word.startswith("share")]
    assert marks == [(None, "shares blocks.0.embed")]


def test_stacked_insets_have_the_same_edges():
    def kind(name, layers):
        body = {
            "__init__": lambda self: Net.__init__(
                self, lambda m, x: x + m.path(x), path=nn.Sequential(*layers())
            )
        }
        return type(name, (Net,), body)

    short = kind("Short", lambda: [nn.Conv2d(3, 3, 1), nn.ReLU(), nn.Conv2d(3, 3, 1)])
    wordy = kind("Wordy", lambda: [nn.Conv2d(3, 3, 3, 1, 1, groups=3), nn.ReLU(), nn.Conv2d(3, 3, 3, 1, 1)])
    blocks = [each() for _ in range(6) for each in (short, wordy)]
    blocks = [
        each for n, block in enumerate(blocks) for each in (block, *[nn.MaxPool2d(1 + 2 * n, 1, n)] * (n % 2))
    ]
    view = figure(nn.Sequential(*blocks), IMAGE, layout="insets")
    places = lay_out(view, Options(style="compact")).frames
    upper, lower = (places[frame.id] for frame in view.frames if frame.is_inset)
    assert (upper.left, upper.right) == (lower.left, lower.right) and upper.bottom < lower.top


def test_layers_of_other_widths_are_not_counted_as_equal():
    assert [box.title for box in figure(nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 2))).boxes].count(
        "Linear"
    ) == 2


class ConvNet(nn.Sequential):
    pass


class ConvNetGain(nn.Module):
    """A library's layer with no kernel, whose class begins with its model's name."""

    forward = nn.Identity.forward


def test_a_layer_is_no_convolution_because_its_model_is_called_so():
    assert list(said(figure(ConvNet(nn.Linear(8, 8), ConvNetGain()), {"input": TOKENS["x"]})))[1:-1] == [
        "Linear",
        "Gain",
    ]


class Unit(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.a, self.b = (nn.Conv2d(3, 3, kernel, padding="same") for _ in range(2))

    def forward(self, x):
        return x + self.b(self.a(x).relu())


@pytest.mark.parametrize("style", ["compact", "detailed"])
def test_a_stage_says_what_its_blocks_have_where_stages_differ(style):
    model = nn.Sequential(Unit(3), Unit(3), nn.MaxPool2d(2), Unit((1, 3)), Unit((1, 3)))
    boxes = Picture(report_of(model, IMAGE), Options(style=style, depth=0)).view.boxes
    stages = [f"{box.aside} {' '.join(box.details)}" for box in boxes if box.shape == "block"]
    assert ["3×3 convs" in each for each in stages] == [True, False] and "1×3 convs" in stages[1]


def test_an_input_that_is_returned_gets_no_box_and_a_slice_of_channels_does():
    def body(m, x):
        y = m.a(x)
        return torch.cat([y[:, :3] + x, y[:, 4:]], 1), x

    titles = [box.title for box in figure(Net(body, a=nn.Conv2d(3, 5, 1)), IMAGE).boxes]
    assert (titles.count("Select channels"), titles.count("Output")) == (2, 1)


def test_queries_that_are_made_from_the_values_alone_are_self_attention():
    model = Net(lambda m, x: m.attend(m.a(x), x, x)[0], a=nn.Linear(8, 8), attend=nn.MultiheadAttention(8, 2))
    assert "Self-attention" in said(figure(model))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(8, 8) for _ in range(4))
        self.norm = nn.LayerNorm(8)

    def attend(self, x, mask):
        scores = (self.q(x) @ self.k(x).transpose(1, 2)).masked_fill(mask == 0, -1e9)
        return self.out(scores.softmax(-1) @ self.v(x))

    def forward(self, x, mask):
        return self.norm(x + self.attend(x, mask))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(8, 16), nn.Linear(16, 8), nn.LayerNorm(8)

    def forward(self, x):
        return self.norm(x + self.down(self.up(x).relu()))


class Layer(nn.Module):
    def __init__(self, is_direct):
        super().__init__()
        self.attention, self.feed, self.is_direct = SelfAttention(), FeedForward(), is_direct

    def forward(self, x, mask):
        return self.feed(
            self.attention.norm(x + self.attention.attend(x, mask))
            if self.is_direct
            else self.attention(x, mask)
        )


class Decoder(nn.Module):
    def __init__(self, is_direct=False, triangle=torch.tril):
        super().__init__()
        self.embed, self.spare, self.triangle = nn.Embedding(9, 8), nn.Linear(8, 8), triangle
        self.layers = nn.ModuleList(Layer(is_direct) for _ in range(6))

    def forward(self, tokens):
        mask = (tokens != 0)[:, None] & self.triangle(torch.ones(1, 6, 6)).bool()
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, mask)
        return x


def test_a_transformer_that_keeps_its_sums_and_masks_inside_is_drawn_as_the_usual_one():
    view = Picture(report_of(Decoder(), {"tokens": "i64[batch, 6]"}), Options(style="compact")).view
    assert [box.title for box in view.boxes if box.shape != "fork"] == [
        *("Tokens", "Embedding", "Self-attention", "+", "LayerNorm"),
        *("Linear, ReLU", "Linear", "+", "LayerNorm", "Output"),
    ]
    assert said(view)["Self-attention"] == "causal"
    assert [link.target for link in view.links if link.source == "tokens"] == ["embed"]


def test_attention_that_is_not_called_as_a_module_is_still_one_box():
    assert "Self-attention" in said(figure(Decoder(is_direct=True), {"tokens": "i64[batch, 6]"}))


@pytest.mark.parametrize(("triangle", "leaks"), [(torch.tril, False), (torch.triu, True)])
def test_a_triangle_is_read_through_a_padding_mask(triangle, leaks):
    report = report_of(Decoder(triangle=triangle), {"tokens": "i64[batch, 6]"})
    assert (not report.causal, "leaks-future" in [each.code for each in report.diagnostics]) == (leaks, leaks)


def less_a_half(m, x):
    return m.a(x) - 0.5


def from_one(m, x):
    return 1 - m.a(x)


@pytest.mark.parametrize(("body", "is_shown"), [(less_a_half, False), (from_one, True)])
def test_a_constant_offset_is_left_out_but_not_a_change_of_sign(body, is_shown):
    assert ("1 − x" in said(figure(Net(body, a=nn.Linear(8, 8))))) == is_shown


class Prompt(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.norm = nn.Linear(8, 4), nn.Linear(8, 2), nn.LayerNorm(8)

    def forward(self, x):
        x = self.norm(x).relu()
        points = torch.sin(self.a(x))
        grid = torch.cos(self.b(x))
        return points, grid


def test_a_block_that_hands_on_two_shapes_along_one_edge_names_them():
    model = Net(lambda m, x: m.head(torch.cat(m.prompt(x), -1)), prompt=Prompt(), head=nn.Linear(6, 1))
    assert said(figure(model, depth=0))["Prompt"] == "gives points, grid"
