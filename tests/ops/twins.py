"""For each op that has a PyTorch twin: how to draw a random use of it, and how PyTorch spells that use.

A drawing function takes a `Dice` and gives (input shapes, our options, the twin). The twin is a function of
the input tensors, or a module.
"""

import random

import torch
import torch.nn.functional as F
from torch import nn

TWINS = {}


class Dice(random.Random):
    def shape(self, least=0, most=4, largest=5):
        return [self.randint(1, largest) for _ in range(self.randint(least, most))]

    def near(self, shape):
        """A shape that mostly broadcasts with `shape`."""
        return [
            self.choices([size, 1, size + 1], [12, 4, 1])[0] for size in shape[self.randint(0, len(shape)) :]
        ]

    def like(self, shape):
        return [size + (self.random() < 0.04) for size in shape]

    def axis(self, shape):
        return (
            self.randint(-len(shape) - 1, len(shape))
            if self.random() < 0.15 or not shape
            else self.randrange(-len(shape), len(shape))
        )

    def axes(self, shape):
        return [self.axis(shape) for _ in range(self.randint(1, 2))]

    def image(self, spatial=None):
        spatial = spatial or self.randint(1, 3)
        return [self.randint(2, 3), self.choice([2, 4, 6]), *(self.randint(2, 9) for _ in range(spatial))]


def twin(names):
    def register(draw):
        for name in names.split():
            ours, _, theirs = name.partition("=")
            TWINS[ours] = lambda dice, theirs=theirs or ours: draw(dice, theirs)

    return register


def find(name):
    for home in torch, F, torch.special, torch.fft, torch.linalg:
        if hasattr(home, name):
            return getattr(home, name)
    raise LookupError(name)


@twin(
    "expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc "
    "erf_inv=erfinv negate=neg sign abs real imag phase=angle conjugate=conj floor ceil round logical_not "
    "is_nan=isnan is_infinity=isinf bitwise_not relu relu6 hard_tanh=hardtanh exp sigmoid tanh silu softsign gelu "
    "mish softplus log_sigmoid=logsigmoid elu celu selu leaky_relu hard_sigmoid=hardsigmoid hard_silu=hardswish "
    "stop_grad=detach linear=clone square reciprocal nan_to_num"
)
def _(dice, name):
    return [dice.shape()], {}, find(name)


@twin(
    "add subtract multiply divide atan2 pow remainder max=maximum min=minimum bitwise_and bitwise_or bitwise_xor "
    "left_shift=bitwise_left_shift right_shift=bitwise_right_shift equal=eq not_equal logical_and logical_or "
    "logical_xor greater less greater_equal less_equal mean_squared_error=mse_loss quotient=floor_divide"
)
def _(dice, name):
    shape = dice.shape()
    return dice.sample([shape, dice.near(shape)], 2), {}, find(name)


@twin("select=where")
def _(dice, name):
    shape = dice.shape()
    return [("bool", dice.near(shape)), shape, dice.near(shape)], {}, torch.where


@twin("clip")
def _(dice, name):
    low, high = dice.choice([(0, 1), (0.0, 0.5), (0, None), (None, 0.5)])
    return [dice.shape()], {"min": low, "max": high}, lambda x: torch.clip(x, low, high)


@twin("as_type")
def _(dice, name):
    dtype = dice.choice(["bool", "int32", "float16", "float64"])
    return [dice.shape()], {"dtype": dtype}, lambda x: x.to(getattr(torch, dtype))


@twin("dropout alpha_dropout feature_alpha_dropout spatial_dropout=dropout2d")
def _(dice, name):
    return [dice.image(2)], {"rate": 0.3}, lambda x: getattr(F, name)(x, 0.3, training=True)


@twin("softmax log_softmax cumulative_sum=cumsum cumulative_product=cumprod")
def _(dice, name):
    axis = dice.axis(shape := dice.shape())
    return [shape], {"axis": axis}, lambda x: find(name)(x, axis)


@twin("sort cumulative_min=cummin cumulative_max=cummax")
def _(dice, name):
    axis = dice.axis(shape := dice.shape(1))  # a scalar slips past PyTorch's dtype check
    return [shape], {"axis": axis}, lambda x: find(name)(x, axis)[0]


@twin("argsort diff")
def _(dice, name):
    axis = dice.axis(shape := [size + 1 for size in dice.shape(1)])
    return [shape], {"axis": axis}, lambda x: find(name)(x, dim=axis)


@twin(
    "sum mean logsumexp variance=var standard_deviation=std reduce_max=amax reduce_min=amin all any vector_norm"
)
def _(dice, name):
    axes, keep = dice.axes(shape := dice.shape()), dice.random() < 0.5
    return [shape], {"axes": axes, "keep_axes": keep}, lambda x: find(name)(x, dim=axes, keepdim=keep)


@twin("product=prod")
def _(dice, name):
    axis = dice.axis(shape := dice.shape())
    return [shape], {"axes": [axis]}, lambda x: torch.prod(x, axis)


@twin("argmax argmin median mode")
def _(dice, name):
    axis, keep = dice.axis(shape := dice.shape(name == "mode")), dice.random() < 0.5

    def run(x):
        result = find(name)(x, axis, keepdim=keep)
        return result if torch.is_tensor(result) else result.values

    return [shape], {"axis": axis, "keep_axis": keep}, run


@twin("top_k")
def _(dice, name):
    k, axis = dice.randint(1, 3), dice.axis(shape := dice.shape(1))
    return [shape], {"k": k, "axis": axis}, lambda x: torch.topk(x, k, axis)


@twin("dense")
def _(dice, name):
    shape, width, bias = dice.shape(1), dice.randint(1, 5), dice.random() < 0.5
    (declared,) = dice.like(shape[-1:])
    return (
        [shape],
        {"units": width, "use_bias": bias, "in_features": declared},
        nn.Linear(declared, width, bias),
    )


@twin("bilinear")
def _(dice, name):
    a = dice.shape(1)
    b = [*dice.like(a[:-1]), 3]
    return [a, b], {"units": 4}, nn.Bilinear(a[-1], 3, 4)


@twin("embedding")
def _(dice, name):
    return [("i64", dice.shape())], {"vocab_size": 7, "embedding_size": 3}, nn.Embedding(7, 3)


@twin("conv=Conv conv_transpose=ConvTranspose depthwise_conv=depthwise")
def _(dice, name):
    shape = dice.image()
    kernel, stride, dilation = [dice.randint(1, 4) for _ in shape[2:]], dice.randint(1, 3), dice.randint(1, 2)
    padding = dice.choice(
        [0, 1, 2, [dice.randint(0, 2) for _ in kernel], *["same"] * (name != "ConvTranspose")]
    )
    options = {"kernel_size": kernel, "strides": stride, "kernel_dilation": dilation, "padding": padding}
    groups, filters, extra = dice.choice([1, 1, 2, 3]), dice.choice([4, 6]), {}
    if name == "depthwise":
        name, groups, filters = "Conv", shape[1], 2 * shape[1]
        options["channel_multiplier"] = 2
    else:
        extra = {"output_padding": dice.choice([0, 0, 1, 2])} if name == "ConvTranspose" else {}
        options.update(filters=filters, feature_group_size=groups, **extra)
    make = getattr(nn, f"{name}{len(kernel)}d")
    return (
        [shape],
        options,
        Later(make, shape[1], filters, kernel, stride, padding, dilation=dilation, groups=groups, **extra),
    )


@twin("max_pool avg_pool lp_pool")
def _(dice, name):
    shape, kernel, stride, ceil = (
        dice.image(),
        dice.randint(1, 4),
        dice.choice([None, 1, 2, 3]),
        dice.random() < 0.4,
    )
    pool = getattr(F, f"{name}{len(shape) - 2}d")
    options = {"kernel_size": kernel, "strides": stride, "ceil_mode": ceil}
    if name != "max_pool" and len(shape) == 5:  # avg_pool3d alone ignores padding when it judges the size
        shape[2:] = [max(size, kernel) for size in shape[2:]]
    if name == "lp_pool":
        return [shape], options, lambda x: pool(x, 2, kernel, stride, ceil)
    extra = {"dilation": dice.randint(1, 2)} if name == "max_pool" else {}
    padding = dice.choice([0, 0, 1, 2])
    return (
        [shape],
        {**options, **extra, "padding": padding},
        lambda x: pool(x, kernel, stride or kernel, padding, ceil_mode=ceil, **extra),
    )


@twin("adaptive_max_pool adaptive_avg_pool")
def _(dice, name):
    shape, size = dice.image(), dice.randint(2, 6)
    return [shape], {"output_size": size}, lambda x: getattr(F, f"{name}{len(shape) - 2}d")(x, size)


@twin("global_max_pool=amax global_avg_pool=mean")
def _(dice, name):
    shape = dice.image()
    return [shape], {}, lambda x: find(name)(x, list(range(2, len(shape))))


@twin("upsample")
def _(dice, name):
    return [dice.image()], {"scale": 2}, lambda x: F.interpolate(x, scale_factor=2)


@twin("resize")
def _(dice, name):
    method = dice.choice(["nearest", "bilinear", "bicubic"])
    if dice.random() < 0.5:
        shapes = [dice.image(2), dice.image(dice.choice([1, 2, 2, 2]))]
        return shapes, {"method": method}, lambda x, like: F.interpolate(x, like.shape[2:], mode=method)
    return (
        [dice.image(2)],
        {"size": [3, 11], "method": method},
        lambda x: F.interpolate(x, (3, 11), mode=method),
    )


@twin("pad")
def _(dice, name):
    shape = dice.image()
    pairs = [[dice.randint(-1, 2), dice.randint(0, 2)] for _ in shape[2:]]
    return [shape], {"padding_config": pairs}, lambda x: F.pad(x, [n for pair in pairs[::-1] for n in pair])


@twin("batch_norm=BatchNorm instance_norm=InstanceNorm")
def _(dice, name):
    shape, affine = dice.image(), dice.choice([{}, {"affine": True}, {"affine": False}])
    return [shape], affine, getattr(nn, f"{name}{len(shape) - 2}d")(shape[1], **affine)


@twin("layer_norm=LayerNorm rms_norm=RMSNorm")
def _(dice, name):
    shape = dice.shape(1)
    count = dice.randint(1, len(shape))
    declared = dice.like(shape[-count:])
    options, normalized = dice.choice(
        [
            ({}, shape[-1]),
            ({"axes": list(range(-count, 0))}, shape[-count:]),
            ({"normalized_shape": declared}, declared),
        ]
    )
    return [shape], options, getattr(nn, name)(normalized)


@twin("group_norm")
def _(dice, name):
    shape, groups = dice.image(), dice.randint(1, 3)
    return [shape], {"num_groups": groups}, Later(nn.GroupNorm, groups, shape[1])


@twin("lstm=LSTM gru=GRU rnn=RNN")
def _(dice, name):
    shape, bias = dice.shape(3, 3), dice.random() < 0.5

    def call(module, x):
        sequence, state = module(x)
        return (sequence, state[1][0], state[0][0]) if name == "LSTM" else (sequence, state[0])

    return (
        [shape],
        {"units": 4, "use_bias": bias},
        Later(getattr(nn, name), shape[-1], 4, bias=bias, batch_first=True, call=call),
    )


@twin("attention")
def _(dice, name):
    query, heads = [2, dice.randint(1, 4), dice.choice([4, 6, 8])], dice.randint(1, 4)
    context, bias = [*dice.like([2]), 5, dice.choice([query[2], 7])], dice.random() < 0.5
    options = {"bias": bias, "kdim": context[2], "vdim": context[2], "batch_first": True}
    module = Later(nn.MultiheadAttention, query[2], heads, **options, call=lambda m, q, c: m(q, c, c)[0])
    return [query, context], {"heads": heads, "use_bias": bias}, module


@twin("scaled_dot_product_attention")
def _(dice, name):
    batch = dice.shape(0, 2)
    shapes = [[*batch, 3, 4], [*dice.near(batch), 5, *dice.like([4])], [*dice.near(batch), 5, 6]]
    return shapes, {}, F.scaled_dot_product_attention


@twin("matmul")
def _(dice, name):
    a = dice.shape()
    return (
        [a, dice.choice([[*dice.near(a[:-2]), *dice.like(a[-1:]), 3], dice.like(a[-1:])])],
        {},
        torch.matmul,
    )


@twin("outer")
def _(dice, name):
    return [dice.shape(1, 1), dice.shape(1, 1)], {}, torch.outer


@twin("einsum")
def _(dice, name):
    equation = dice.choice(["ij,jk->ik", "bij,bjk", "...ij,...jk->...ik", "ii->i", "i,j", "bi,bi->b"])
    size = {letter: dice.randint(2, 4) for letter in "bijk."}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    return (
        [dice.like([size[letter] for letter in term]) for term in terms],
        {"equation": equation},
        lambda *x: torch.einsum(equation, *x),
    )


@twin("concatenate=cat stack")
def _(dice, name):
    axis = dice.axis(shape := dice.shape())
    return [shape, dice.like(shape), dice.like(shape)], {"axis": axis}, lambda *x: find(name)(x, axis)


@twin("split")
def _(dice, name):
    axis, parts = dice.axis(shape := dice.shape(1)), [dice.randint(1, 2), dice.randint(1, 2)]
    return [shape], {"splits": parts, "axis": axis}, lambda x: torch.split(x, parts, axis)


@twin("flatten")
def _(dice, name):
    return [dice.shape(2)], {}, nn.Flatten()


@twin("reshape")
def _(dice, name):
    target = dice.sample([*dice.shape(0, 2, 3), dice.choice([-1, -1, 2])], 1) + dice.shape(0, 1, 3)
    return [dice.shape(largest=4)], {"shape": target}, lambda x: x.reshape(target)


@twin("transpose")
def _(dice, name):
    order = dice.like(dice.sample(range(len(shape := dice.shape())), len(shape)))
    return [shape], {"axes": order}, lambda x: x.permute(order)


@twin("squeeze reverse=flip")
def _(dice, name):
    axes = dice.axes(shape := dice.shape(1, largest=2))
    return [shape], {"axes": axes}, lambda x: find(name)(x, axes)


@twin("new_axis")
def _(dice, name):
    axis = dice.axis(shape := dice.shape())
    return [shape], {"axis": axis}, lambda x: x.unsqueeze(axis)


@twin("broadcast=broadcast_to tile")
def _(dice, name):
    target = dice.shape(1)
    return (
        [dice.near(target)],
        {"repetitions" if name == "tile" else "shape": target},
        lambda x: find(name)(x, target),
    )


@twin("tril triu")
def _(dice, name):
    return [dice.shape()], {}, find(name)


@twin("slice_along_axis")
def _(dice, name):
    axis, start, length = dice.axis(shape := dice.shape(1)), dice.randint(-3, 2), dice.randint(1, 3)
    return (
        [shape],
        {"axis": axis, "start_index": start, "len": length},
        lambda x: x.narrow(axis, start, length),
    )


@twin("take")
def _(dice, name):
    axis = dice.axis(shape := dice.shape(1))
    return [shape, ("i64", dice.shape(1, 1))], {"axis": axis}, lambda x, i: x.index_select(axis, i)


@twin("take_along_axis")
def _(dice, name):
    axis = dice.axis(shape := dice.shape(1))
    indices = [dice.choice([size, size, 1, 3]) for size in shape]
    return [shape, ("i64", indices)], {"axis": axis}, lambda x, i: torch.take_along_dim(x, i, axis)


@twin("one_hot")
def _(dice, name):
    return [("i64", dice.shape())], {"classes": 5}, lambda x: F.one_hot(x, 5)


@twin("cross_entropy nll_loss")
def _(dice, name):
    shape, options = dice.shape(2), {"reduction": dice.choice(["mean", "sum", "none"])}
    return (
        [shape, dice.choice([dice.like(shape), ("i64", dice.like([shape[0], *shape[2:]]))])],
        options,
        lambda x, y: getattr(F, name)(x, y, **options),
    )


@twin("l1_loss huber_loss kl_divergence=kl_div")
def _(dice, name):
    shape, options = dice.shape(), {"reduction": dice.choice(["mean", "sum", "none"])}
    return dice.sample([shape, dice.near(shape)], 2), options, lambda x, y: getattr(F, name)(x, y, **options)


@twin("binary_cross_entropy")
def _(dice, name):
    shape, logits, reduction = dice.shape(), dice.random() < 0.5, dice.choice(["mean", "none"])
    loss = F.binary_cross_entropy_with_logits if logits else F.binary_cross_entropy
    return (
        [shape, dice.choice([shape, shape, dice.near(shape)])],
        {"from_logits": logits, "reduction": reduction},
        lambda x, y: loss(x, y, reduction=reduction),
    )


@twin("index")
def _(dice, name):
    shape = dice.shape(largest=7)
    entries = []
    for size in [*shape, 2][: dice.randint(0, len(shape) + (dice.random() < 0.1))]:
        start, stop = dice.choice([None, 0, size // 2, -9]), dice.choice([None, size // 2 + 1, 9])
        entries.append(
            dice.choice([dice.randint(-size - 1, size), slice(start, stop, dice.choice([None, 2, 3]))])
        )
    for _ in range(dice.randint(0, 2)):
        entries.insert(dice.randint(0, len(entries)), None)
    entries.append(...)
    return [shape], {"at": spell_subscript(entries)}, lambda x: x[tuple(entries)]


def spell_subscript(entries):
    def spelt(entry):
        if isinstance(entry, slice):
            return ":".join(
                "" if part is None else str(part) for part in (entry.start, entry.stop, entry.step)
            )
        return "..." if entry is ... else str(entry)

    return ", ".join(map(spelt, entries))


@twin("roll")
def _(dice, name):
    axes = dice.axes(shape := dice.shape(1))
    shifts = [dice.randint(-7, 7) for _ in range(*dice.like([len(axes)]))]
    return [shape], {"shift": shifts, "axes": axes}, lambda x: torch.roll(x, shifts, axes)


@twin("normalize glu")
def _(dice, name):
    axis = dice.axis(shape := dice.shape())
    return [shape], {"axis": axis}, lambda x: getattr(F, name)(x, dim=axis)


@twin("cosine_similarity")
def _(dice, name):
    axis = dice.axis(shape := dice.shape())
    return (
        dice.sample([shape, dice.near(shape)], 2),
        {"axis": axis},
        lambda a, b: F.cosine_similarity(a, b, axis),
    )


@twin("quick_gelu")
def _(dice, name):
    return [dice.shape()], {}, lambda x: x * torch.sigmoid(1.702 * x)


@twin("prelu")
def _(dice, name):
    shape = dice.shape()
    slopes = dice.choice([1, 2, *shape[1:2]])
    return [shape], {"num_parameters": slopes}, nn.PReLU(slopes)


@twin("drop_path")
def _(dice, name):
    def run(x):
        return x * F.dropout(x.new_ones(x.shape[0], *[1] * (x.ndim - 1)), 0.2)

    return [dice.shape()], {"rate": 0.2}, run


@twin("pixel_shuffle pixel_unshuffle")
def _(dice, name):
    shape, scale = (
        [*dice.shape(0, 2), *dice.choices([4, 6, 9, 12], k=dice.choice([2, 3, 3]))],
        dice.randint(1, 3),
    )
    return [shape], {"scale": scale}, lambda x: getattr(F, name)(x, scale)


@twin("random_normal=randn random_uniform=rand")
def _(dice, name):
    if dice.random() < 0.3:
        shape = dice.shape()
        return [], {"shape": shape}, lambda: find(name)(shape)
    return [dice.shape()], {}, find(f"{name}_like")


@twin("positional_encoding")
def _(dice, name):
    shape, rows = dice.shape(2), dice.randint(2, 6)

    def learned(table, x):
        return x + table(torch.arange(x.shape[-2]))

    def sinusoidal(x):
        length, width = x.shape[-2:]
        angles = torch.arange(length)[:, None] / 10000 ** (torch.arange(width) // 2 * 2 / width)
        table = torch.where(torch.arange(width) % 2 == 0, angles.sin(), angles.cos())
        return x + (table.to(x.dtype) if x.is_floating_point() else table)

    if dice.random() < 0.5:
        return [shape], {}, sinusoidal
    return [shape], {"learned": True, "max_length": rows}, Later(nn.Embedding, rows, shape[-1], call=learned)


@twin("fft ifft rfft irfft")
def _(dice, name):
    axis, length = dice.axis(shape := dice.shape(1)), dice.choice([None, 4, 7])
    return [shape], {"axis": axis, "length": length}, lambda x: getattr(torch.fft, name)(x, length, axis)


@twin("fft2 ifft2")
def _(dice, name):
    lengths = dice.choice([None, [4, 7]])
    return [dice.shape(1)], {"lengths": lengths}, lambda x: getattr(torch.fft, name)(x, lengths)


class Later(nn.Module):
    """A module that is built when it is called, since PyTorch refuses some options already then."""

    def __init__(self, make, *arguments, call=lambda module, *x: module(*x), **options):
        super().__init__()
        self.build, self.call = lambda: make(*arguments, **options), call

    def forward(self, *inputs):
        self.module = self.build()
        return self.call(self.module, *inputs)
