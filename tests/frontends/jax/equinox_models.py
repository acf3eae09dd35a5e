"""Sound models in Equinox. Each takes one sample."""

import equinox as eqx
import jax
import jax.numpy as jnp


class CNN(eqx.Module):
    layers: list

    def __init__(self, key):
        keys = jax.random.split(key)
        self.layers = [
            eqx.nn.Conv2d(1, 4, 3, key=keys[0]),
            eqx.nn.GroupNorm(2, 4),
            eqx.nn.MaxPool2d(2, 2),
            jax.nn.relu,
            jnp.ravel,
            eqx.nn.MLP(4 * 13 * 13, 10, 32, 1, key=keys[1]),
            jax.nn.log_softmax,
        ]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Block(eqx.Module):
    norm: eqx.nn.LayerNorm
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP
    dropout: eqx.nn.Dropout

    def __init__(self, key):
        keys = jax.random.split(key)
        self.norm = eqx.nn.LayerNorm(16)
        self.attention = eqx.nn.MultiheadAttention(2, 16, key=keys[0])
        self.mlp = eqx.nn.MLP(16, 16, 64, 1, jax.nn.gelu, key=keys[1])
        self.dropout = eqx.nn.Dropout(0.1)

    def __call__(self, x, key):
        y = jax.vmap(self.norm)(x)
        x = x + self.attention(y, y, y, jnp.tril(jnp.ones((x.shape[0], x.shape[0]), bool)))
        return x + self.dropout(jax.vmap(self.mlp)(x), key=key)


class Transformer(eqx.Module):
    embed: eqx.nn.Embedding
    blocks: list
    head: eqx.nn.Linear

    def __init__(self, key):
        keys = jax.random.split(key, 4)
        self.embed = eqx.nn.Embedding(50, 16, key=keys[0])
        self.blocks = [Block(each) for each in keys[2:]]
        self.head = eqx.nn.Linear(16, 50, key=keys[1])

    def __call__(self, tokens, key):
        x = jax.vmap(self.embed)(tokens)
        for block, own in zip(self.blocks, jax.random.split(key)):
            x = block(x, own)
        return jax.nn.softmax(jax.vmap(self.head)(x))


class GRU(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.Linear

    def __init__(self, key):
        keys = jax.random.split(key)
        self.cell = eqx.nn.GRUCell(3, 8, key=keys[0])
        self.head = eqx.nn.Linear(8, 1, key=keys[1])

    def __call__(self, x):
        last, _ = jax.lax.scan(lambda state, step: (self.cell(step, state), None), jnp.zeros(8), x)
        return jax.nn.sigmoid(self.head(last))
