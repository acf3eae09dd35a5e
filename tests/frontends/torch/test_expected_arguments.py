"""What PyTorch's functions ask of their arguments beyond our ops. Each case is also run for real."""
# ruff: noqa: E501

import pytest

from frontends.torch.one_liners import check, errors, real
from support import need_module

torch = need_module("torch")

REFUSED = {
    "self.z = nn.Conv2d(6, 3, 1) | return self.z(x[:, 0]).flatten(1)": "rank: the input must have 4 axes [batch, channels, height, width], got f32[b, 8]",
    "self.z = nn.Conv1d(6, 3, 1) | return self.z(x[..., None, None])": "rank: the input must have 3 axes [batch, channels, length], got f32[b, 6, 8, 1, 1]",
    "self.z = nn.ConvTranspose1d(6, 3, 1) | return self.z(x[..., None, None])": "rank: the input must have 3 axes [batch, channels, length], got f32[b, 6, 8, 1, 1]",
    "self.z = nn.Conv2d(5, 3, 1) | return self.z(x)": "size-mismatch: axis 1 must be 5 (in_channels), but it is b in f32[1, b, 6, 8]; f32[b, 6, 8] is read as one sample, with no batch axis",
    "return F.max_pool2d(x[:, 0], 2)": "rank: the input must have 4 axes [batch, channels, height, width], got f32[b, 8]",
    "return F.avg_pool1d(x[:, None], 2)": "rank: the input must have 3 axes [batch, channels, length], got f32[b, 1, 6, 8]",
    "return F.max_pool2d(x, 7)": "window: a window of 7 doesn't fit axis 2 of f32[1, b, 6, 8], which is 6; f32[b, 6, 8] is read as one sample, with no batch axis",
    "self.z = nn.BatchNorm1d(8) | return self.z(x[:1, 0])": "size-mismatch: in training, each channel needs more than one value, but the input is f32[1, 8]",
    "return torch.mm(x, x[0].T)": "rank: each matrix must have 2 axes, got f32[b, 6, 8]",
    "return torch.bmm(x, x[0].T)": "rank: each matrix must have 3 axes, got f32[8, 6]",
    "return torch.addmm(x[0,0], x, x[0].T)": "rank: each matrix must have 2 axes, got f32[b, 6, 8]",
    "return torch.baddbmm(x, x[0], x)": "rank: each matrix must have 3 axes, got f32[6, 8]",
    "y = x[:, :1].clone();y += x;return y": "broadcast: in place, f32[b, 1, 8] can't grow to take f32[b, 6, 8]",
    "y = x[0].clone();y *= x;return y": "broadcast: in place, f32[6, 8] can't grow to take f32[b, 6, 8]",
    "y = x.clone();y += x[:, :3];return y": "broadcast: [b, 6, 8] and [b, 3, 8] don't broadcast: axis 1 is 6 against 3",
    "y = x[:, :1].clone();return y.masked_fill_(x > 0, 1)": "broadcast: in place, f32[b, 1, 8] can't grow to take bool[b, 6, 8]",
    "return x.index_select(1, x[:, 0].long())": "rank: the index must have at most 1 axis, got i64[b, 8]",
    "return x[x[:, :3, 0] > 0]": "size-mismatch: the mask must be [b, 6] (the axes that it picks from), got [b, 3]",
    "return x[:, x[0, :3, 0] > 0]": "size-mismatch: the mask must be [6] (the axes that it picks from), got [3]",
    "y = x.clone();y[x[:, :3] > 0] = 0;return y": "size-mismatch: the mask must be [b, 6, 8] (the axes that it picks from), got [b, 3, 8]",
    "return x[:, torch.tensor([1, 7])]": "index-range: the indices reach 7, but axis 1 of f32[b, 6, 8] has only 6 entries",
    "return x[:, torch.tensor([1, 2]), torch.tensor([1, 9])]": "index-range: the indices reach 9, but axis 2 of f32[b, 6, 8] has only 8 entries",
    "y = x.clone();y[:, torch.tensor([1, 7])] = 1;return y": "index-range: the indices reach 7, but axis 1 of f32[b, 6, 8] has only 6 entries",
    "return x[:, x[0,0]]": "index-dtype: indices must be integers, got f32",
    "return x[..., torch.tensor([1, 9])]": "index-range: the indices reach 9, but axis 2 of f32[b, 6, 8] has only 8 entries",
    "return F.scaled_dot_product_attention(x, x, x, x[..., :6].long())": "dtype: attn_mask must be bool or f32, got i64[b, 6, 6]",
    "return F.scaled_dot_product_attention(x, x, x, x[..., :6].double())": "dtype: attn_mask must be bool or f32, got f64[b, 6, 6]",
    "return F.scaled_dot_product_attention(x, x, x, x[..., :5] > 0)": "broadcast: the mask [b, 6, 5] doesn't broadcast to [b, 6, 6]: axis -1 is 5 against 6",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x[..., :4], x, x)[0]": "size-mismatch: the last axis must be 8 (embed_dim), but it is 4 in f32[b, 6, 4]",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x[..., :4], x[..., :4])[0]": "size-mismatch: the last axis must be 8 (kdim), but it is 4 in f32[b, 6, 4]",
    "self.z = nn.MultiheadAttention(8, 2) | y = x[..., :4];return self.z(y, y, y)[0]": "size-mismatch: the last axis must be 8 (embed_dim), but it is 4 in f32[b, 6, 4]",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | y = x.double();return self.z(y, y, y)[0]": "dtype-mismatch: the input is f64, but the weights are f32",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x, x[:, :3])[0]": "size-mismatch: the key's length is 6, but the value's is 3",
    "self.z = nn.MultiheadAttention(8, 2) | return self.z(x, x[:, :3], x[:, :3])[0]": "size-mismatch: the key's batch is 3, but the query's is 6",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x, x, key_padding_mask=x[:, :3, 0] > 0)[0]": "size-mismatch: key_padding_mask must be [b, 6], got [b, 3]",
    "self.z = nn.MultiheadAttention(8, 2) | return self.z(x, x, x, key_padding_mask=x[:, :, 0] > 0)[0]": "size-mismatch: key_padding_mask must be [6, b], got [b, 6]",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x, x, attn_mask=x[0, :, :5] > 0)[0]": "size-mismatch: attn_mask must be [6, 6], got [6, 5]",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x, x, attn_mask=x[:, :, :6] > 0)[0]": "size-mismatch: attn_mask must be [2*b, 6, 6], got [b, 6, 6]",
    "self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x, x, key_padding_mask=x > 0)[0]": "rank: key_padding_mask must be [b, 6], got [b, 6, 8]",
    "self.z = nn.MultiheadAttention(8, 2, kdim=3, vdim=8, batch_first=True) | return self.z(x, x, x)[0]": "size-mismatch: the last axis must be 3 (kdim), but it is 8 in f32[b, 6, 8]",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x[:, None])[0]": "rank: the input must have at most 3 axes [batch, sequence, features], got f32[b, 1, 6, 8]",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x[0, 0])[0]": "rank: the input must have at least 2 axes [batch, sequence, features], got f32[8]",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x[..., :3])[0]": "size-mismatch: the last axis must be 8 (input_size), but it is 3 in f32[b, 6, 3]",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x.double())[0]": "dtype-mismatch: the input is f64, but the weights are f32",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x, x.new_zeros(x.size(0), 1, 5))[0]": "size-mismatch: the initial state must be [1, b, 5] (layers × directions, batch, hidden_size), got [b, 1, 5]",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x, x.new_zeros(x.size(0), 5))[0]": "rank: the initial state must be [1, b, 5] (layers × directions, batch, hidden_size), got [b, 5]",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x, x.new_zeros(1, x.size(0), 5).double())[0]": "dtype-mismatch: the initial state is f64, but the weights are f32",
    "self.z = nn.GRU(8, 5, batch_first=True) | h = x.new_zeros(1, x.size(0), 5);return self.z(x, (h, h))[0]": "input-count: the initial state must be one tensor",
    "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x[0], x.new_zeros(1, 4))[0]": "size-mismatch: the initial state must be [1, 5] (layers × directions, hidden_size), got [1, 4]",
    "self.z = nn.LSTM(8, 5, 2, bidirectional=True) | return self.z(x, x.new_zeros(4, 6, 5))[0]": "input-count: the initial state must be a pair of tensors, (h_0, c_0)",
    "self.z = nn.LSTM(8, 5, 2, bidirectional=True) | h = x.new_zeros(2, 6, 5);return self.z(x, (h, h))[0]": "size-mismatch: the initial state must be [4, 6, 5] (layers × directions, batch, hidden_size), got [2, 6, 5]",
    "self.z = nn.LSTM(8, 5, 2, bidirectional=True) | return self.z(x[..., :3])[0]": "size-mismatch: the last axis must be 8 (input_size), but it is 3 in f32[b, 6, 3]",
    "self.z = nn.LSTM(8, 5, proj_size=3) | h = x.new_zeros(1, 6, 5);return self.z(x, (h, h))[0]": "size-mismatch: the initial state must be [1, 6, 3] (layers × directions, batch, hidden_size), got [1, 6, 5]",
    "self.z = nn.GRU(8, 5, batch_first=True) | p = nn.utils.rnn.pack_padded_sequence(x, [6] * x.size(0), batch_first=True);return self.z(p, x.new_zeros(1, 17, 5))[1]": "size-mismatch: the initial state must be [1, b, 5] (layers × directions, batch, hidden_size), got [1, 17, 5]",
}

ACCEPTED = [
    "self.z = nn.LSTM(8, 5, 2, bidirectional=True) | h = x.new_zeros(4, 6, 5);return self.z(x, (h, h))[0]",
    "return x[:, torch.tensor([1, 2], dtype=torch.int32)]",
    "self.z = nn.LSTM(8, 5, proj_size=3) | return self.z(x)[1]",
    "self.z = nn.GRU(8, 5, batch_first=True) | p = nn.utils.rnn.pack_padded_sequence(x, [6] * x.size(0), batch_first=True);return self.z(p, x.new_zeros(1, x.size(0), 5))[1]",
]


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_argument_is_named(tmp_path, case):
    with pytest.raises((AssertionError, AttributeError, IndexError, RuntimeError, ValueError)):
        real(case)(torch.ones(4, 6, 8))
    (found,) = errors(check(tmp_path, case, "f32[b, 6, 8]"))
    assert f"{found.code}: {found.message}" == REFUSED[case]


@pytest.mark.parametrize("case", ACCEPTED)
def test_an_accepted_argument_passes(tmp_path, case):
    real(case)(torch.ones(4, 6, 8))
    assert not errors(check(tmp_path, case, "f32[b, 6, 8]"))


def test_an_index_into_a_guessed_axis_is_no_second_error(tmp_path):
    case = "return x.view(-1, 7, 11)[:, torch.tensor([1, 40])]"
    assert [found.node for found in errors(check(tmp_path, case, "f32[4, 6, 8]"))] == ["view"]
