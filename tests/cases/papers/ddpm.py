import modelviz as mv


@mv.block
def time_embedding(t, ch):
    freqs = mv.Constant(shape=[ch // 2], name="freqs")()
    a = mv.NewAxis(1)(t) * freqs
    e = mv.Concatenate(-1)([mv.Sin()(a), mv.Cos()(a)])
    return mv.Dense(4 * ch)(mv.Dense(4 * ch, activation="silu")(e))


@mv.block
def resblock(x, temb, out, project):
    h = mv.Conv(out, 3, padding=1)(mv.Silu()(mv.GroupNorm(32)(x)))
    h = h + mv.Rearrange("b c -> b c 1 1")(mv.Dense(out)(mv.Silu()(temb)))
    h = mv.Conv(out, 3, padding=1)(mv.Dropout(0.1)(mv.Silu()(mv.GroupNorm(32)(h))))
    if project:
        x = mv.Conv(out, 1, name="shortcut")(x)
    return x + h


@mv.block
def attn(x, res):
    h = mv.Rearrange("b c h w -> b (h w) c")(mv.GroupNorm(32)(x))
    return x + mv.Rearrange("b (h w) c -> b c h w", sizes={"h": res})(mv.Attention(1)(h))


def model(ch=128, mults=(1, 2, 2, 2)):
    x, t = mv.Input("x_t", "f32[batch, 3, 32, 32]"), mv.Input("t", "i64[batch]")
    temb = time_embedding(t, ch)
    h = mv.Conv(ch, 3, padding=1, name="conv_in")(x)
    skips, res = [h], 32
    for i, m in enumerate(mults):
        for j in range(2):
            h = resblock(h, temb, ch * m, i == 1 and j == 0)
            if res == 16:
                h = attn(h, res)
            skips.append(h)
        if i < len(mults) - 1:
            h = mv.Conv(ch * m, 3, strides=2, padding=1, name=f"down{i}")(h)
            res //= 2
            skips.append(h)
    h = resblock(attn(resblock(h, temb, ch * m, False), res), temb, ch * m, False)
    for i, m in reversed(list(enumerate(mults))):
        for _ in range(3):
            h = resblock(mv.Concatenate(1)(h, skips.pop()), temb, ch * m, True)
            if res == 16:
                h = attn(h, res)
        if i:
            h = mv.Conv(ch * m, 3, padding=1, name=f"up{i}")(mv.Upsample(2)(h))
            res *= 2
    return mv.Model(
        mv.Conv(3, 3, padding=1, name="eps")(mv.Silu()(mv.GroupNorm(32)(h))), name="DDPM", framework="torch"
    )
