"""The twin of gpt2.yaml. Try: modelviz summary samples/gpt2.py --set depth=24"""

import modelviz as mv


@mv.block
def mlp(x: mv.Value, width: int) -> mv.Value:
    return mv.Sequential(mv.Dense(4 * width, name="up"), mv.Gelu(), mv.Dense(width, name="down"))(x)


@mv.block
def decoder(x: mv.Value, width: int, heads: int) -> mv.Value:
    attention = mv.Attention(heads, causal=True, name="attention")(mv.LayerNorm()(x))
    attended = mv.Add(name="attended")(x, attention)
    return attended + mlp.layer(name="mlp")(mv.LayerNorm()(attended), width)


def model(
    vocab: int = 50257, context: int = 1024, width: int = 768, heads: int = 12, depth: int = 12
) -> mv.Model:
    tokens = mv.Input("tokens", "i64[batch, seq]")
    embed = mv.Embedding(vocab, width, name="embed")
    words = embed(tokens)
    positions = mv.Iota(["seq"], name="positions")()
    x = words + mv.Embedding(context, width, name="position_embed")(positions)
    x = decoder.layer(name="decoder", repeat=depth)(x, width, heads)
    x = mv.LayerNorm(name="final_norm")(x)
    head = mv.Dense(vocab, use_bias=False, shares=embed, name="logits", expect=f"f32[batch, seq, {vocab}]")
    return mv.Model(head(x), name="gpt2", framework="torch")
