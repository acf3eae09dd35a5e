"""GPT-2 in Flax NNX. Its 12 blocks are one set of stacked weights, which a scan goes through."""

from flax import nnx


class Block(nnx.Module):
    def __init__(self, width, heads, rngs):
        self.norm1 = nnx.LayerNorm(width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(heads, width, decode=False, rngs=rngs)
        self.norm2 = nnx.LayerNorm(width, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x, mask):
        x = x + self.attention(self.norm1(x), mask=mask)
        return x + self.down(nnx.gelu(self.up(self.norm2(x))))


class GPT(nnx.Module):
    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, depth=12, *, rngs):
        self.embed = nnx.Embed(vocabulary, width, rngs=rngs)
        self.positions = nnx.Param(nnx.initializers.normal()(rngs.params(), (context, width)))
        self.blocks = nnx.vmap(lambda rngs: Block(width, heads, rngs))(rngs.split(depth))
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def __call__(self, tokens):
        x = self.embed(tokens) + self.positions[: tokens.shape[1]]
        mask = nnx.make_causal_mask(tokens)
        x = nnx.scan(lambda x, block: block(x, mask), out_axes=nnx.Carry)(x, self.blocks)
        return self.embed.attend(self.norm(x))
