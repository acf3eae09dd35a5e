"""Sound models in Flax NNX."""

import jax
import jax.numpy as jnp
from flax import nnx


class CNN(nnx.Module):
    def __init__(self, rngs):
        self.conv1 = nnx.Conv(1, 8, (3, 3), rngs=rngs)
        self.conv2 = nnx.Conv(8, 16, (3, 3), padding="VALID", rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(6 * 6 * 16, 10, rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.conv1(x)), (2, 2), (2, 2))
        x = nnx.avg_pool(nnx.relu(self.conv2(x)), (2, 2), (2, 2))
        return self.head(self.dropout(x.reshape(x.shape[0], -1)))


class Residual(nnx.Module):
    def __init__(self, before, after, stride, rngs):
        self.conv1 = nnx.Conv(before, after, (3, 3), stride, use_bias=False, rngs=rngs)
        self.norm1 = nnx.BatchNorm(after, rngs=rngs)
        self.conv2 = nnx.Conv(after, after, (3, 3), use_bias=False, rngs=rngs)
        self.norm2 = nnx.BatchNorm(after, rngs=rngs)
        self.skip = nnx.Conv(before, after, (1, 1), stride, rngs=rngs) if stride > 1 else None

    def __call__(self, x):
        y = self.norm2(self.conv2(nnx.relu(self.norm1(self.conv1(x)))))
        return nnx.relu(y + (self.skip(x) if self.skip else x))


class ResNet(nnx.Module):
    def __init__(self, rngs):
        self.stem = nnx.Conv(3, 8, (3, 3), rngs=rngs)
        self.blocks = nnx.Sequential(*(Residual(*each, rngs) for each in [(8, 8, 1), (8, 8, 1), (8, 16, 2)]))
        self.head = nnx.Linear(16, 10, rngs=rngs)

    def __call__(self, x):
        return self.head(self.blocks(self.stem(x)).mean((1, 2)))


class Block(nnx.Module):
    def __init__(self, rngs):
        self.norm1 = nnx.LayerNorm(16, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 16, decode=False, rngs=rngs)
        self.norm2 = nnx.LayerNorm(16, rngs=rngs)
        self.up = nnx.Linear(16, 64, rngs=rngs)
        self.down = nnx.Linear(64, 16, rngs=rngs)

    def __call__(self, x, mask):
        x = x + self.attention(self.norm1(x), mask=mask)
        return x + self.down(nnx.gelu(self.up(self.norm2(x))))


class Transformer(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(50, 16, rngs=rngs)
        self.positions = nnx.Param(jax.random.normal(rngs.params(), (64, 16)))
        self.blocks = nnx.vmap(Block)(rngs.split(12))

    def __call__(self, tokens):
        x = self.embed(tokens) + self.positions[: tokens.shape[1]]
        mask = nnx.make_causal_mask(tokens)
        x = nnx.scan(lambda x, block: block(x, mask), out_axes=nnx.Carry)(x, self.blocks)
        return self.embed.attend(x)


class LSTM(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(50, 8, rngs=rngs)
        self.rnn = nnx.RNN(nnx.LSTMCell(8, 16, rngs=rngs))
        self.head = nnx.Linear(16, 2, rngs=rngs)

    def __call__(self, tokens):
        zeros = jnp.zeros((tokens.shape[0], 16))
        return self.head(self.rnn(self.embed(tokens), initial_carry=(zeros, zeros))[:, -1])


class VAE(nnx.Module):
    def __init__(self, rngs):
        self.encoder = nnx.Linear(20, 16, rngs=rngs)
        self.moments = nnx.Linear(16, 8, rngs=rngs)
        self.decoder = nnx.Sequential(nnx.Linear(4, 16, rngs=rngs), nnx.relu, nnx.Linear(16, 20, rngs=rngs))

    def __call__(self, x, key):
        mean, log_variance = jnp.split(self.moments(nnx.relu(self.encoder(x))), 2, -1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        return self.decoder(z), mean, log_variance
