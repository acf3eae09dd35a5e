"""The U-Net that predicts the noise in DDPM, for CIFAR-10."""

import math

import modelviz as mv


@mv.block
def time_embedding(t: mv.Value, width: int) -> mv.Value:
    half = width // 2
    frequencies = mv.Exp()(mv.Iota([half], "f32") * (-math.log(10000) / (half - 1)))
    angles = t[:, None] * frequencies
    waves = mv.Concatenate(-1)(mv.Sin()(angles), mv.Cos()(angles))
    return mv.Dense(4 * width)(mv.Dense(4 * width, activation="silu")(waves))


def norm(x: mv.Value) -> mv.Value:
    return mv.Silu()(mv.GroupNorm(32)(x))


def branch(x: mv.Value, time: mv.Value, filters: int) -> mv.Value:
    h = mv.Conv(filters, 3, padding=1)(norm(x)) + mv.Dense(filters)(mv.Silu()(time))[..., None, None]
    return mv.Conv(filters, 3, padding=1)(mv.Dropout(0.1)(norm(h)))


@mv.block
def residual(x: mv.Value, time: mv.Value) -> mv.Value:
    return x + branch(x, time, x.shape[1])


@mv.block
def projected(x: mv.Value, time: mv.Value, filters: int) -> mv.Value:
    return branch(x, time, filters) + mv.Conv(filters, name="shortcut")(x)


@mv.block
def attention(x: mv.Value) -> mv.Value:
    pixels = mv.Rearrange("b c h w -> b (h w) c")(mv.GroupNorm(32)(x))
    return x + mv.Rearrange("b (h w) c -> b c h w", {"h": x.shape[2]})(mv.Attention(1)(pixels))


def model(width: int = 128) -> mv.Model:
    image, t = mv.Input("image", "f32[batch, 3, 32, 32]"), mv.Input("t", "i64[batch]")
    time = time_embedding(t, width)
    widths, attended_level = [width, 2 * width, 2 * width, 2 * width], 1
    skips = [x := mv.Conv(width, 3, padding=1, name="stem")(image)]
    for level, filters in enumerate(widths):
        for step in range(2):
            widens = step == 0 and filters != widths[max(level - 1, 0)]
            x = projected(x, time, filters) if widens else residual(x, time)
            skips.append(x := attention(x) if level == attended_level else x)
        if level < len(widths) - 1:
            skips.append(x := mv.Conv(x.shape[1], 3, strides=2, padding=1, name=f"down{level}")(x))
    x = residual(attention(residual(x, time)), time)
    for level, filters in reversed(list(enumerate(widths))):
        for _ in range(3):
            x = projected(mv.Concatenate(1)(x, skips.pop()), time, filters)
            x = attention(x) if level == attended_level else x
        if level:
            x = mv.Conv(x.shape[1], 3, padding=1, name=f"up{level}")(mv.Upsample(2)(x))
    return mv.Model(mv.Conv(3, 3, padding=1, name="noise")(norm(x)), name="ddpm", framework="torch")
