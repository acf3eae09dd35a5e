"""Labels that tell like things apart, and say no more than the model does."""

import pytest

from modelviz.render.picture.draw import Picture
from modelviz.render.picture.view import Options
from support import need_module, report_of

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional

TOKENS, IMAGE = {"x": "f32[batch, seq, 8]"}, {"x": "f32[batch, 8, 17, 17]"}


def view_of(model, inputs, **options):
    return Picture(report_of(model, inputs), Options(**{"style": "compact", **options})).view


def words(view):
    return {box.title: box.aside for box in view.boxes}


def past(scores, rows, columns):
    return torch.where(rows >= columns, scores, -torch.inf)


def not_future(scores, rows, columns):
    return scores.masked_fill(columns > rows, float("-inf"))


def triangle(scores, *_):
    return scores.masked_fill(torch.ones(scores.shape[1:]).tril() == 0, float("-inf"))


def added(scores, rows, columns):
    return scores + torch.where(rows >= columns, 0.0, -1e9)


def future(scores, rows, columns):
    return torch.where(columns >= rows, scores, -torch.inf)


def not_past(scores, rows, columns):
    return scores.masked_fill(rows >= columns, float("-inf"))


def only_zeroed(scores, rows, columns):
    return torch.where(rows >= columns, scores, 0.0)


def one_ahead(scores, rows, columns):
    return torch.where(rows + 1 >= columns, scores, -torch.inf)


class Attention(nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.q, self.k, self.v, self.mask = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8), mask

    def forward(self, x):
        steps = torch.arange(x.shape[1])
        scores = self.mask(self.q(x) @ self.k(x).transpose(1, 2), steps[:, None], steps[None, :])
        return scores.softmax(-1) @ self.v(x)


@pytest.mark.parametrize(
    "mask", [past, not_future, triangle, added, future, not_past, only_zeroed, one_ahead]
)
def test_attention_is_causal_only_if_its_mask_hides_the_future(mask):
    view = view_of(nn.Sequential(Attention(mask), nn.Linear(8, 2)), TOKENS, depth=0, hide=("messages",))
    assert ("causal" in words(view)["Self-attention"]) == (mask in (past, not_future, triangle, added))


class Ends(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(64, 8), nn.Linear(8, 8)
        self.register_buffer("steps", torch.arange(64)[None])

    def forward(self, x):
        x = self.mix(x + self.table(self.steps[:, : x.shape[1]]))
        return x[:, 0] * x[:, -1, :]


def test_a_token_is_named_by_its_place_and_a_sliced_table_has_the_length_of_what_it_is_added_to():
    said = words(view_of(Ends(), TOKENS))
    assert {"Select first token", "Select last token"} < set(said)
    assert said["Embedding"].endswith("seq×8")


class MixedA(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.a, self.b, self.c = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 4, 3, stride, 1), nn.Conv2d(8, 4, 1, stride)

    def forward(self, x):
        return torch.cat([self.b(self.a(x).relu()), self.c(x)], 1)


class Forked(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixed1, self.mixed2 = MixedA(), MixedA(2)
        self.aux_logits = nn.Sequential(
            nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 17 * 17, 2)
        )

    def forward(self, x):
        x = self.mixed1(x)
        return {"features": self.mixed2(x), "aux_logits": self.aux_logits(x)}


def test_a_closed_block_says_that_it_halves_the_grid_and_a_head_is_not_called_as_its_output_is():
    view = view_of(Forked(), IMAGE, depth=0)
    assert [box.id for box in view.boxes if "halves the grid" in box.aside] == ["mixed2"]
    assert {"Auxiliary head", "Auxiliary logits"} < set(words(view))


class Waves(nn.Module):
    def forward(self, x):
        return torch.cat([x, (2 * x).sin(), (2 * x).cos()], -1)


def test_a_block_of_arithmetic_counts_operations():
    view = view_of(nn.Sequential(Waves(), nn.Linear(24, 2)), TOKENS, style="detailed", depth=0)
    assert "5 operations" in view.boxes[1].details


class UnitA(nn.Module):
    def __init__(self, pools):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(8, 8, 3, padding=1) for _ in range(3))
        self.pool = nn.AvgPool2d(2) if pools else None

    def forward(self, x):
        if self.pool:
            return self.pool(self.a(x).relu() * self.b(x)) - self.pool(self.c(x))
        return x + self.c(self.b(self.a(x).relu()).relu())


def test_insets_of_one_class_say_what_differs_and_are_numbered_if_the_class_has_a_letter():
    view = view_of(nn.Sequential(*(UnitA(n % 2) for n in range(4))), IMAGE, layout="insets")
    assert [frame.title for frame in view.frames if frame.is_inset] == [
        "(1) Unit A",
        "(2) Unit A with 2×2 avg pool",
    ]


class Prompter(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        points = self.a(x)
        boxes = self.b(x)
        return points, boxes


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x, one, other):
        return self.c(self.b(self.a(x) + one) * other)


class Prompted(nn.Module):
    def __init__(self):
        super().__init__()
        self.prompter, self.painter, self.last = Prompter(), Painter(), Painter()

    def forward(self, x):
        prompts = self.prompter(x)
        return self.last(self.painter(x.tanh(), *prompts).relu(), *prompts)


def test_two_values_from_one_block_enter_an_inset_under_their_variables():
    view = view_of(Prompted(), TOKENS, layout="insets")
    assert {"Points", "Boxes"} < {box.title for box in view.boxes if box.is_input}


class DecoderLayer(Painter):
    def forward(self, x, memory):
        return x + self.c(self.b(self.a(x) + memory.mean(1, keepdim=True)).relu())


class EncoderLayer(Painter):
    def forward(self, x):
        return x + self.c(self.b(self.a(x)).relu())


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.ModuleList(EncoderLayer() for _ in range(3))
        self.second = nn.ModuleList(DecoderLayer() for _ in range(3))

    def forward(self, x):
        queries = torch.zeros(x.shape[0], 5, 8)
        for layer in self.first:
            x = layer(x)
        for layer in self.second:
            queries = layer(queries, x)
        return queries


def test_a_state_of_zeros_and_what_a_row_of_encoder_layers_gives_are_named():
    assert {"Queries (initially zero)", "Encoder output"} < set(
        words(view_of(Detector(), TOKENS, layout="insets"))
    )
