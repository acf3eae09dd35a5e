"""Sound models in Flax Linen."""

import jax
import jax.numpy as jnp
from flax import linen as nn


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(8, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.avg_pool(nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x)), (2, 2), (2, 2))
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=False)(x.reshape(x.shape[0], -1)))


class Residual(nn.Module):
    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x):
        y = nn.relu(nn.BatchNorm(False)(nn.Conv(self.width, (3, 3), self.stride, use_bias=False)(x)))
        y = nn.BatchNorm(False)(nn.Conv(self.width, (3, 3), use_bias=False)(y))
        return nn.relu(
            y + (nn.Conv(self.width, (1, 1), self.stride, name="skip")(x) if self.stride > 1 else x)
        )


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(8, (3, 3), name="stem")(x)
        for each in (8, 1), (8, 1), (16, 2):
            x = Residual(*each)(x)
        return nn.Dense(10, name="head")(x.mean((1, 2)))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, mask):
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=mask)
        wide = nn.gelu(nn.Dense(64)(nn.LayerNorm()(x)))
        return x + nn.Dense(16)(wide), None


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        embed = nn.Embed(50, 16)
        x = embed(tokens) + self.param("positions", nn.initializers.normal(), (64, 16))[: tokens.shape[1]]
        blocks = nn.scan(
            nn.remat(Block),
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            length=12,
        )
        return embed.attend(blocks(name="blocks")(x, nn.make_causal_mask(tokens))[0])


class LSTM(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(2)(nn.RNN(nn.OptimizedLSTMCell(16))(nn.Embed(50, 8)(tokens))[:, -1])


class VAE(nn.Module):
    def setup(self):
        self.encoder = nn.Sequential([nn.Dense(16), nn.relu, nn.Dense(8)])
        self.decoder = nn.Sequential([nn.Dense(16), nn.relu, nn.Dense(20)])

    def __call__(self, x, key):
        mean, log_variance = jnp.split(self.encoder(x), 2, -1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        return self.decoder(z), mean, log_variance
