"""What a picture hides must not make it say something untrue."""

import pytest

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.view import Options

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

IMAGE, TOKENS = "f32[batch, 8, 16, 16]", "f32[batch, 16, 8]"


def drawn(model, template, style="compact", **options):
    return Picture(mv.check(model, template, witness=False)._report, Options(style=style, **options)).view


def titles(view):
    return [box.title for box in view.boxes if box.title]


def stack(block, copies=16):
    return nn.Sequential(*(block() for _ in range(copies)), nn.Linear(8, 2))


class Scales(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.conv = nn.Conv2d(8, 8, 1), nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        parts = self.stem(x).split(4, 1)
        return torch.cat([self.conv(parts[0]), parts[1]], 1)


@pytest.mark.parametrize(("style", "title"), [("compact", "Channel split"), ("detailed", "split")])
def test_a_split_whose_parts_go_different_ways_is_a_box(style, title):
    view = drawn(Scales(), IMAGE, style)
    (split,) = (box.id for box in view.boxes if box.title == title)
    assert {link.target for link in view.links if link.source == split} == {"conv", "cat"}


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)

    def forward(self, x):
        parts = self.qkv(x).chunk(3, -1)
        return (parts[0] @ parts[1].transpose(1, 2)).softmax(-1) @ parts[2]


@pytest.mark.parametrize("style", ["compact", "detailed"])
def test_the_split_into_queries_keys_and_values_is_no_box(style):
    shown = {node for box in drawn(Fused(), TOKENS, style).boxes for node in box.nodes}
    assert "qkv" in shown and "chunk" not in shown


class Attention(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(8, 8) for _ in range(4))
        self.reduce = nn.Conv1d(8, 8, stride, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        fewer = self.reduce(x.transpose(1, 2)).transpose(1, 2)
        return self.out(F.scaled_dot_product_attention(self.q(x), self.k(fewer), self.v(fewer)))


class NormedAttention(Attention):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        return self.norm(x + super().forward(x))


class Block(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.mixer, self.fc, self.norm = mixer, nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x):
        x = self.mixer(x)
        return self.norm(x + self.fc(x))


def test_the_residual_inside_attention_is_drawn_where_its_neighbours_is():
    shown = titles(drawn(stack(lambda: Block(NormedAttention())), TOKENS))
    assert shown[1:7] == ["Self-attention", "+", "LayerNorm", "Linear", "+", "LayerNorm"]


@pytest.mark.parametrize("stride", [1, 4])
def test_attention_opens_if_it_reduces_its_keys(stride):
    view = drawn(stack(lambda: Block(Attention(stride))), TOKENS)
    assert ("Self-attention" in titles(view)) == (stride == 1)
    assert any("stride 4" in box.aside for box in view.boxes) == (stride == 4)


class Gated(nn.Module):
    def __init__(self, mixes):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(8, 8)
        self.across = nn.Linear(16, 16) if mixes else nn.Identity()

    def forward(self, x):
        u, v = F.gelu(self.up(x)).chunk(2, -1)
        return self.down(u * self.across(v.transpose(1, 2)).transpose(1, 2))


@pytest.mark.parametrize("mixes", [False, True])
def test_an_mlp_opens_if_its_gate_has_weights(mixes):
    assert ("×" in titles(drawn(stack(lambda: Block(Gated(mixes))), TOKENS))) == mixes


class TwoTokens(nn.Module):
    def __init__(self, halves):
        super().__init__()
        self.halves, self.head = halves, nn.Linear(8, 2)

    def forward(self, x):
        if self.halves:
            return self.head((x[:, 0] + x[:, 1]) / 2)
        return self.head((x[:, 0] + x[:, 1]) / 3)


@pytest.mark.parametrize("halves", [False, True])
def test_half_of_a_sum_is_an_average(halves):
    assert {"Average", "+"}.intersection(titles(drawn(TwoTokens(halves), TOKENS))) == {
        "Average" if halves else "+"
    }


class Up(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv, self.norm = nn.ConvTranspose2d(channels, 8, 2, 2), nn.BatchNorm2d(8)

    def forward(self, x, skip):
        return torch.cat([self.norm(self.conv(x)).relu(), skip], 1)


class U(nn.Module):
    def __init__(self):
        super().__init__()
        self.down1, self.down2, self.down3 = (nn.Conv2d(8, 8, 2, 2) for _ in range(3))
        self.up1, self.up2 = Up(8), Up(16)

    def forward(self, x):
        first = self.down1(x)
        second = self.down2(first)
        return self.up2(self.up1(self.down3(second), second), first)


def test_a_skip_enters_an_inset_under_that_name():
    view = drawn(U(), IMAGE, layout="insets")
    assert [box.title for box in view.boxes if box.is_input and box.frame] == ["Input", "Skip connection"]


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.cell, self.out = nn.GRU(8, 8, batch_first=True), nn.GRUCell(8, 8), nn.Linear(8, 2)

    def forward(self, x):
        outputs, state = self.encoder(x)
        state, steps = state[0], []
        for _ in range(6):
            state = self.cell(outputs.mean(1), state)
            steps.append(self.out(state))
        return torch.stack(steps)


def test_a_state_that_only_begins_a_loop_says_so():
    labels = {link.label for link in drawn(Seq2Seq(), TOKENS).links}
    assert labels == {"", "outputs", "state, for step 1"}


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.paths = nn.ModuleList(nn.Conv2d(8, 2, k, padding=k // 2) for k in range(1, 13, 2))
        self.out = nn.Conv2d(12, 8, 1)

    def forward(self, x):
        return self.out(torch.cat([path(x) for path in self.paths], 1))


class Tall(nn.Module):
    def __init__(self):
        super().__init__()
        self.path = nn.ModuleList(nn.Conv2d(8, 8, k, padding=k // 2) for k in (1, 3, 5, 7, 9, 11, 13, 15, 17))

    def forward(self, x):
        y = x
        for conv in self.path:
            y = conv(y)
        return x + y


def test_insets_are_lettered_as_they_stand_on_the_page():
    stem = (nn.Conv2d(8, 8, k, padding=k // 2) for k in range(1, 21, 2))
    model = nn.Sequential(*stem, Wide(), Wide(), Tall(), Tall(), nn.Flatten())
    view = drawn(model, IMAGE, layout="insets")
    places = lay_out(view, Options(style="compact")).frames
    insets = sorted(
        (f for f in view.frames if f.is_inset), key=lambda f: (places[f.id].top, places[f.id].left)
    )
    assert [frame.title for frame in insets] == ["(a) Stem", "(b) Tall", "(c) Wide"]


class Partial(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.sizes, self.out = (kept, 8), nn.Conv2d(kept + 8, 8, 1)
        self.wider, self.blocks = nn.Conv2d(8, kept + 8, 1), nn.Sequential(Tall(), Tall())

    def forward(self, x):
        kept, worked_on = self.wider(x).split(self.sizes, 1)
        return self.out(torch.cat([kept, self.blocks(worked_on)], 1))


@pytest.mark.parametrize(("kept", "size"), [(8, "8×16×16"), (4, "")])
def test_a_stage_that_splits_is_drawn_and_the_split_has_a_size_if_its_parts_do(kept, size):
    model = nn.Sequential(*(each for _ in range(4) for each in (Partial(kept), nn.MaxPool2d(2))))
    view = drawn(model, IMAGE, layout="insets")
    assert [box.aside for box in view.boxes if box.title.startswith("Split")] == [size]
