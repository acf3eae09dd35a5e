"""For each built-in layer, how to draw a random use of it."""

import random

from frontends.keras.oracle import L, keras

DRAWS = {}


def draws(names):
    """The function takes dice, the class and the number in its name, and gives a function and input shapes."""

    def enter(draw):
        for name in names.split():
            DRAWS.update({name.replace("?", str(n)): (draw, n) for n in ((1, 2, 3) if "?" in name else (2,))})

    return enter


class Dice(random.Random):
    def flip(self):
        return self.random() < 0.5

    def each(self, n, least, most):
        return tuple(self.randint(least, most) for _ in range(n))

    def image(self, n, channels=4, free=True):
        spatial = [None if free and self.random() < 0.25 else size for size in self.each(n, 7, 10)]
        if self.random() < 0.3:
            return {"data_format": "channels_first"}, (channels, *spatial)
        return {}, (*spatial, channels)

    def window(self, n):
        spacing = self.choice([{"strides": self.each(n, 1, 3)}, {"dilation_rate": self.each(n, 1, 2)}])
        padding = self.choice(["valid", "same"])
        return {"kernel_size": self.each(n, 1, 3), "padding": padding, "use_bias": self.flip(), **spacing}

    def recurrence(self):
        return {"return_sequences": self.flip(), "return_state": self.flip()}


@draws("Conv?D Conv?DTranspose")
def _(dice, cls, n):
    layout, shape = dice.image(n)
    options = dice.window(n)
    if "Transpose" not in cls.__name__:
        options["groups"] = dice.choice([1, 2])
        if n == 1 and not layout and dice.flip():
            options["padding"] = "causal"
    elif min(options.get("strides", [1])) > 1 and dice.flip():
        options["output_padding"] = dice.each(n, 0, 1)
    return cls(6, **options, **layout), shape


@draws("DepthwiseConv1D SeparableConv1D DepthwiseConv2D SeparableConv2D")
def _(dice, cls, n):
    n = 1 if "1D" in cls.__name__ else 2
    layout, shape = dice.image(n)
    filters = {"filters": 5} if "Separable" in cls.__name__ else {}
    return cls(depth_multiplier=dice.randint(1, 3), **dice.window(n), **layout, **filters), shape


@draws("MaxPooling?D AveragePooling?D")
def _(dice, cls, n):
    layout, shape = dice.image(n)
    strides = dice.choice([None, dice.each(n, 1, 3)])
    return cls(dice.each(n, 1, 3), strides, dice.choice(["valid", "same"]), **layout), shape


@draws("GlobalMaxPooling?D GlobalAveragePooling?D")
def _(dice, cls, n):
    layout, shape = dice.image(n)
    return cls(keepdims=dice.flip(), **layout), shape


@draws("AdaptiveMaxPooling?D AdaptiveAveragePooling?D")
def _(dice, cls, n):
    layout, shape = dice.image(n)
    return cls(dice.randint(1, 4), **layout), shape


@draws("UpSampling?D ZeroPadding?D Cropping?D SpatialDropout?D")
def _(dice, cls, n):
    layout, shape = dice.image(n) if n > 1 else ({}, (9, 4))
    pairs = tuple(dice.each(2, 0, 3) for _ in range(n))
    amount = {"U": dice.each(n, 1, 3), "S": (0.5,)}.get(cls.__name__[0], pairs)
    return cls(amount[0] if len(amount) == 1 else amount, **layout), shape


@draws("Dense TernaryDense")
def _(dice, cls, n):
    lora = {"lora_rank": 2} if cls is L.Dense and dice.flip() else {}
    return cls(5, use_bias=dice.flip(), **lora), dice.each(dice.randint(1, 3), 2, 5)


@draws("EinsumDense")
def _(dice, cls, n):
    equation, output, bias = dice.choice(
        [
            ("abc,cd->abd", (None, 6), "d"),
            ("abc,cde->abde", (3, 2, 5), "de"),
            ("abc,bcd->ad", 7, None),
            ("...x,xy->...y", 6, "y"),
            ("ab...,bc->ac...", 6, "c"),
        ]
    )
    return cls(equation, output, bias_axes=bias), (3, 4)


@draws("Embedding ReversibleEmbedding")
def _(dice, cls, n):
    shape = (dice.choice(["int32", "float32"]), dice.choice([None, 5]))
    if cls is L.Embedding:
        return cls(9, 4, mask_zero=dice.flip()), shape
    layer = cls(9, 4, tie_weights=dice.flip())
    return lambda x: layer(layer(x), reverse=True), shape


@draws("BatchNormalization LayerNormalization GroupNormalization")
def _(dice, cls, n):
    more = {"groups": dice.choice([-1, 1, 2])} if cls is L.GroupNormalization else {}
    axis = dice.choice([-1, 1, [1, 2] if cls is L.LayerNormalization else 2])
    return cls(axis=axis, center=dice.flip(), scale=dice.flip(), **more), (4, 6)


@draws("RMSNormalization UnitNormalization Softmax Normalization")
def _(dice, cls, n):
    return cls(axis=dice.choice([-1, [1, 2]])), (4, 6)


@draws("PReLU")
def _(dice, cls, n):
    return cls(shared_axes=dice.choice([None, [1], [1, 2]])), (4, 5, 6)


@draws("ReLU LeakyReLU ELU Identity Masking ActivityRegularization Flatten")
def _(dice, cls, n):
    return cls(), dice.each(dice.randint(1, 3), 1, 5)


@draws("Dropout AlphaDropout GaussianDropout GaussianNoise Rescaling")
def _(dice, cls, n):
    return cls(0.5), dice.each(dice.randint(1, 3), 1, 5)


@draws("Activation")
def _(dice, cls, n):
    return cls(dice.choice(["relu", "gelu", "softmax", "glu"])), (3, 4)


@draws("Reshape")
def _(dice, cls, n):
    return cls(dice.choice([(-1,), (2, -1), (4, 3, 2), (24, 1)])), (4, 6)


@draws("Permute")
def _(dice, cls, n):
    return cls(dice.sample([1, 2, 3], 3)), (4, None, 6)


@draws("RepeatVector")
def _(dice, cls, n):
    return cls(dice.randint(1, 4)), (5,)


@draws("Add Subtract Multiply Average Maximum Minimum")
def _(dice, cls, n):
    return lambda *xs: cls()(list(xs)), (3, 4), dice.choice([(3, 4), (1, 4), (3, 1), (4,)])


@draws("Concatenate")
def _(dice, cls, n):
    axis, other = dice.choice([(-1, (3, 5)), (1, (None, 4)), (2, (3, 2))])
    return lambda *xs: cls(axis)(list(xs)), (3, 4), other


@draws("Dot")
def _(dice, cls, n):
    axes, *shapes = dice.choice(
        [(1, (4,), (4,)), (-1, (3, 4), (5, 4)), ((2, 1), (3, 4), (4, 6)), (-1, (3, 4), (4,))]
    )
    return lambda *xs: cls(axes)(list(xs)), *shapes


@draws("SimpleRNN GRU LSTM")
def _(dice, cls, n):
    more = {"reset_after": dice.flip()} if cls is L.GRU else {}
    layer = cls(5, use_bias=dice.flip(), **dice.recurrence(), **more)
    states = [(5,)] * dice.flip() * (2 if cls is L.LSTM else 1)
    return lambda x, *given: layer(x, initial_state=list(given) or None), (dice.choice([None, 3]), 4), *states


@draws("SimpleRNNCell GRUCell LSTMCell")
def _(dice, cls, n):
    return L.RNN(cls(5, use_bias=dice.flip()), **dice.recurrence()), (3, 4)


@draws("RNN StackedRNNCells")
def _(dice, cls, n):
    return L.RNN([L.LSTMCell(5), L.GRUCell(6)], **dice.recurrence()), (3, 4)


@draws("ConvLSTM?D")
def _(dice, cls, n):
    layout, shape = dice.image(n, 2, free=False)
    return cls(3, **dice.window(n), **dice.recurrence(), **layout), (2, *shape)


@draws("Bidirectional")
def _(dice, cls, n):
    inner = dice.choice([L.LSTM, L.GRU])(5, **dice.recurrence())
    return cls(inner, merge_mode=dice.choice(["concat", "sum", "ave", None])), (3, 4)


@draws("TimeDistributed")
def _(dice, cls, n):
    stack = keras.Sequential([keras.Input((6, 6, 2)), L.Conv2D(3, 3), L.GlobalMaxPooling2D()])
    return cls(dice.choice([L.Dense(3), L.Conv2D(3, 3), L.Flatten(), stack, stack])), (3, 6, 6, 2)


@draws("SpectralNormalization")
def _(dice, cls, n):
    return cls(dice.choice([L.Dense(3), L.Conv2D(3, 3)])), (6, 6, 2)


@draws("MultiHeadAttention")
def _(dice, cls, n):
    shape, axes = dice.choice([((5, 8), None), ((5, 8), None), ((3, 5, 8), None), ((3, 5, 8), (2,))])
    output = dice.choice([None, 7, (2, 3)])
    layer = cls(2, 3, dice.choice([None, 4]), use_bias=dice.flip(), output_shape=output, attention_axes=axes)
    scores = dice.flip()
    masks = [("bool", dice.choice([1, 5]), 6)] * (len(shape) == 2 and dice.flip())

    def call(query, value, mask=None):
        return layer(query, value, attention_mask=mask, return_attention_scores=scores)

    return call, shape, (*shape[:-2], 6, 4), *masks


@draws("GroupedQueryAttention")
def _(dice, cls, n):
    return (
        L.GroupQueryAttention(3, 4, dice.choice([1, 2]), use_bias=dice.flip(), use_gate=dice.flip()),
        (5, 8),
        (6, 8),
    )


@draws("Attention AdditiveAttention")
def _(dice, cls, n):
    layer = cls(
        use_scale=dice.flip(), **({"score_mode": "concat"} if cls is L.Attention and dice.flip() else {})
    )
    scores, others = dice.flip(), dice.choice([[(6, 4)], [(6, 3), (6, 4)]])
    return lambda *xs: layer(list(xs), return_attention_scores=scores), (5, 4), *others


@draws("Resizing CenterCrop RandomCrop")
def _(dice, cls, n):
    layout, shape = dice.image(2, 3, free=False)
    return cls(*dice.each(2, 3, 6), **layout), shape


@draws("Pipeline")
def _(dice, cls, n):
    return cls([L.Rescaling(0.5), L.RandomFlip(), L.Resizing(*dice.each(2, 3, 6))]), (8, 8, 3)


@draws("CategoryEncoding Discretization")
def _(dice, cls, n):
    mode = dice.choice(["one_hot", "multi_hot", "count", *["int"] * (cls is L.Discretization)])
    layer = cls([0.5, 1.5], output_mode=mode) if cls is L.Discretization else cls(5, output_mode=mode)
    return layer, ("float32" if cls is L.Discretization else "int32", dice.choice([1, 3]))


@draws("MelSpectrogram")
def _(dice, cls, n):
    return cls(fft_length=16, sequence_stride=dice.choice([4, 5]), num_mel_bins=3), (dice.randint(40, 50),)


@draws("STFTSpectrogram")
def _(dice, cls, n):
    options = {"padding": dice.choice(["valid", "same"]), "expand_dims": dice.flip(), "window": None}
    return cls(dice.choice(["log", "real", "stft"]), 6, dice.choice([None, 2]), **options), (30, 2)
