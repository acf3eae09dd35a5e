"""What a fault in PyTorch says under named sizes, and the help that it gets."""
# ruff: noqa: E501

import pytest

from frontends.torch.one_liners import check, errors
from support import need_module

need_module("torch")

X = "f32[b, 6, 8]"

PROVED = {
    "self.z = nn.Linear(48, 3) | return self.z(x)": "flatten it first, with .flatten(1)",
    "self.w = nn.Parameter(torch.ones(3, 48)) | return F.linear(x, self.w)": "flatten it first, with .flatten(1)",
    "self.z = nn.Linear(6, 3) | return self.z(x)": "axis 1 has that size: move it, with .transpose(1, 2)",
    "self.z = nn.LayerNorm(6) | return self.z(x)": "axis 1 has that size: move it, with .transpose(1, 2)",
    "self.z = nn.LSTM(6, 5) | return self.z(x)[0]": "axis 1 has that size: move it, with .transpose(1, 2)",
    "self.z = nn.Conv2d(3, 5, 1) | return self.z(x[..., None].expand(-1, -1, -1, 3))": "axis 3 has that size: move it, with .permute(0, 3, 1, 2)",
    "self.z = nn.Conv2d(8, 5, 1) | return self.z(x[:, :3, :, None].expand(-1, -1, -1, 8))": "set in_channels=3",
    "self.z = nn.Conv2d(1, 3, 1) | return self.z(x)": "the channel axis seems to be missing: add it, with .unsqueeze(1)",
    "self.z = nn.Linear(50, 3) | return self.z(x.flatten(1))": "set in_features=48",
    "self.z = nn.BatchNorm1d(5) | return self.z(x)": "set num_features=6",
    "self.z = nn.GroupNorm(2, 4) | return self.z(x)": "set num_channels=6",
    "self.z = nn.LayerNorm([6, 7]) | return self.z(x)": "set normalized_shape=[6, 8]",
    "self.z = nn.GRU(7, 5, batch_first=True) | return self.z(x)[0]": "set input_size=8",
    "self.z = nn.MultiheadAttention(4, 2, batch_first=True) | return self.z(x, x, x)[0]": "set embed_dim=8",
    "self.z = nn.Embedding(5, 8) | return x + self.z(torch.arange(x.size(1)))": "set num_embeddings=6",
    "self.z = nn.Softmax(3) | return self.z(x)": "set dim=-1",
    "self.a = nn.Linear(8, 5) | return self.a(x) + x": "set out_features=8 on a",
    "return x @ x.relu()": "axis 1 of the second input has that size: move it, with .transpose(1, 2)",
    "return F.cross_entropy(x, x[..., 0].long())": "the axis of the classes seems to come last: move it, with .transpose(1, 2)",
    "return F.cross_entropy(x[:, 0], x[:, 1].long())": "the target seems to be one-hot: take its classes, with .argmax(1)",
    "return F.nll_loss(x[:, 0], x[:, 0, :1].long())": "i64[b, 1] has an axis too many: drop it, with .squeeze(1)",
}

HINTED = {
    "self.z = nn.Linear(50, 3) | return self.z(x[:, None])": "use .flatten(1) first",
    "self.z = nn.Linear(9, 3) | return self.z(torch.cat([x, x], 2))": "16 is 8 + 8, joined by cat",
    "self.z = nn.BatchNorm1d(8) | return self.z(x) + x": "missing before and after this layer",
    "self.z = nn.Linear(8, 3) | return self.z(x.double())": "to f32 with .float()",
    "self.z = nn.Embedding(9, 5) | return self.z(x)": "to i64 with .long()",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x, x.new_zeros(x.size(0), 1, 5))": "swap its first two axes",
    "return x @ x.mT.double()": "convert f64[b, 8, 6] to f32",
    "return x + x[..., 0]": "index f32[b, 6] with [..., None]",
    "return torch.cat([x, x[:, :3]], 2)": "they would join along dim=1",
    "return x.view(x.size(0), 50)": "each sample has 48 elements",
    "return 1 - (x > 0)": "write ~mask",
    "return F.cross_entropy(x[:, 0].argmax(1), x[:, 0, 0].long())": "not the predicted classes",
}


@pytest.mark.parametrize("case", PROVED)
def test_help_that_is_proved_by_a_run(tmp_path, case):
    assert [found.help for found in errors(check(tmp_path, case, X))] == [PROVED[case]]


@pytest.mark.parametrize("case", HINTED)
def test_help_where_no_change_is_proved(tmp_path, case):
    (found,) = errors(check(tmp_path, case, X))
    assert HINTED[case] in found.help


def test_a_change_that_breaks_a_later_call_is_not_offered(tmp_path):
    (found,) = errors(check(tmp_path, "self.z = nn.Linear(48, 3) | return self.z(x).permute(0, 2, 1)", X))
    assert found.help == "set in_features=8"


def test_errors_that_one_change_cures_are_one(tmp_path):
    (found,) = errors(check(tmp_path, "self.z = nn.Linear(48, 3) | return self.z(x).mm(x.new_ones(3, 2))", X))
    assert (found.help, found.notes) == (
        "flatten it first, with .flatten(1)",
        ("the same fault also reaches mm",),
    )


def test_a_message_has_formulas_and_its_other_numbers_stay(tmp_path):
    """The run has b=3, and so has the layer."""
    (found,) = errors(check(tmp_path, "self.z = nn.Linear(3, 3) | return self.z(x.flatten(0, 1))", X))
    assert (found.message, found.notes) == (
        "the last axis must be 3 (in_features), but it is 8 in f32[6*b, 8]",
        (),
    )


@pytest.mark.parametrize(
    ("case", "ending", "notes"),
    [
        (
            "raise ValueError(f'got {x.size(0)} rows')",
            "got 3 rows",
            ("these numbers are from a run with b=3",),
        ),
        ("raise ValueError('needs 3 views')", "needs 3 views", ()),
    ],
)
def test_quoted_words_are_left_as_they_are(tmp_path, case, ending, notes):
    (found,) = errors(check(tmp_path, case, X))
    assert found.message.endswith(ending) and found.notes == notes
