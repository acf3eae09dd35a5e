"""Silent bugs, as in tests/training, written again in JAX. With `bug=False` each is sound."""

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from flax import linen as nn

X = {"x": "f32[4, 10, 16]"}
ROWS = {"x": "f32[batch, 16]"}
MASKED = {"x": "f32[batch, 10, 16]", "keep": "bool[batch, 10]"}
CASES = {}


def case(inputs, code):
    """The line that ends in `# fault` is where it must be reported, or one that the report points to."""

    def register(function):
        class Case(nn.Module):
            bug: bool

            @nn.compact
            def __call__(self, **given):
                return function(self.bug, **given)

        CASES[function.__name__] = Case, inputs, code
        return function

    return register


def attend(x, change=lambda scores: scores, axis=-1):
    q, k, v = jnp.split(nn.Dense(48)(x), 3, -1)
    weights = nn.softmax(change(q @ k.transpose(0, 2, 1) / 4), axis)
    return nn.Dense(16)(weights @ v)


def triangle(x, k=0):
    return jnp.tril(jnp.ones((x.shape[1], x.shape[1]), bool), k)


@case(X, "no-activation")
def activation_never_called(bug, x):
    wide = nn.Dense(64)(x)
    return nn.Dense(16)(wide if bug else nn.gelu(wide))  # fault


@case(ROWS, "no-activation")
def no_activation_between_linears(bug, x):
    for _ in range(2):
        x = nn.Dropout(0.1, deterministic=False)(nn.Dense(48)(x))  # fault
        x = x if bug else nn.relu(x)
    return nn.Dense(2)(x)


@case(X, "leaks-future")
def additive_mask_subtracted(bug, x):
    mask = jnp.where(triangle(x), 0, -1e9)
    return attend(x, lambda scores: scores - mask if bug else scores + mask)  # fault


@case(X, "leaks-future")
def causal_mask_off_by_one(bug, x):
    return attend(x, lambda scores: jnp.where(triangle(x, int(bug)), scores, -jnp.inf))  # fault


@case({"tokens": "i32[4, 10]"}, "leaks-future")
def causal_mask_dropped(bug, tokens):
    q, k, v = jnp.split(nn.Dense(48)(nn.Embed(30, 16)(tokens))[:, :, None], 3, -1)
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=not bug)  # fault
    logits = nn.Dense(30)(mixed[:, :, 0])[:, :-1]
    return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()


@case(X, "leaks-future")
def norm_over_time_in_causal_model(bug, x):
    x = nn.LayerNorm(reduction_axes=(1, 2) if bug else -1)(x)  # fault
    return attend(x, lambda scores: jnp.where(triangle(x), scores, -jnp.inf))


@case(X, "unused")
def chunk_never_used(bug, x):
    q, k, v = jnp.split(nn.Dense(48)(x), 3, -1)
    return nn.Dense(16)(nn.softmax(q @ k.transpose(0, 2, 1) / 4) @ (k if bug else v))  # fault


@case(ROWS, "unused")
def first_check_misses_unused(bug, x):
    y = nn.Dense(16)(x)  # fault
    return nn.Dense(2)(x if bug else nn.relu(y))


@case(X, "mixes-samples")
def einsum_sums_the_batch(bug, x):
    q, k, v = jnp.split(nn.Dense(48)(x), 3, -1)
    summary = jnp.einsum("bnd,cne->bde" if bug else "bnd,bne->bde", nn.softmax(k, 1), v)  # fault
    return nn.Dense(16)(nn.softmax(q) @ summary)


@case(X, "mixes-samples")
def handwritten_norm_over_batch(bug, x):
    h = nn.Dense(16)(x)
    power = jnp.square(h).mean(0 if bug else -1, keepdims=True)  # fault
    return h * jax.lax.rsqrt(power + 1e-6)


@case({"x": "f32[4, 6, 8, 16]"}, "mixes-samples")
def roll_along_batch(bug, x):
    shifted = jnp.roll(x, (1, 1), (0, 1) if bug else (1, 2))  # fault
    return x + nn.Dense(16)(shifted)


@case({"x": "f32[batch, 3, 8]", "context": "f32[batch, 5]"}, "mixes-samples")
def tile_against_fold(bug, x, context):
    rows = nn.Dense(4)(x.reshape(-1, 8))
    rows = rows + nn.Dense(4)(jnp.tile(context, (3, 1)) if bug else jnp.repeat(context, 3, 0))  # fault
    return rows.reshape(-1, 3, 4)


@case(X, "attention-axis")
def hand_written_softmax_over_queries(bug, x):
    return attend(x, axis=1 if bug else 2)  # fault


@case(X, "scrambled-axes")
def scramble_after_class_token(bug, x):
    x = jnp.concatenate([jnp.ones((4, 1, 16)), x], 1)
    heads = rearrange(nn.Dense(16)(x), "b n (h d) -> b h n d", h=2)
    rows = rearrange(heads, "b h n d -> (n b) (h d)" if bug else "b h n d -> (b n) (h d)")
    return nn.Dense(16)(nn.relu(rows.reshape(x.shape)))  # fault


@case({"x": "f32[4, 10, 16]", "target": "i32[4, 10]"}, "scrambled-axes")
def targets_in_another_order(bug, x, target):
    logits = nn.Dense(30)(x).reshape(-1, 30)
    flat = (target.T if bug else target).reshape(-1)  # fault
    return optax.softmax_cross_entropy_with_integer_labels(logits, flat).mean()


@case({"x": "f32[batch, 10, 16]"}, "batch-changed")
def first_sample_after_class_token(bug, x):
    x = attend(jnp.concatenate([jnp.ones((x.shape[0], 1, 16)), x], 1))
    return nn.Dense(2)(nn.relu(x[0] if bug else x[:, 0]))  # fault


@case({"better": "f32[batch, 16]", "worse": "f32[batch, 16]"}, "not-finite")
def log_of_sigmoid(bug, better, worse):
    reward = nn.Dense(1, use_bias=False)
    margin = reward(better) - reward(worse)
    return -(jnp.log(nn.sigmoid(margin)) if bug else nn.log_sigmoid(margin)).mean()  # fault


@case({"x": "f32[batch, 10, 16]"}, "not-finite")
def sqrt_of_zero_distance(bug, x):
    z = nn.Dense(8)(x)
    squares = ((z[:, :, None] - z[:, None, :]) ** 2).sum(-1)
    return jnp.sqrt(squares if bug else squares + 1e-8)  # fault


@case(MASKED, "not-finite")
def fully_masked_row(bug, x, keep):
    shown = keep[:, :, None] & keep[:, None, :] if bug else keep[:, None, :]  # fault
    return (attend(x, lambda scores: jnp.where(shown, scores, -jnp.inf)) * keep[..., None]).sum(1)


@case(MASKED, "leaks-padding")
def mask_after_softmax(bug, x, keep):
    q, k, v = jnp.split(nn.Dense(48)(x), 3, -1)
    scores, shown = q @ k.transpose(0, 2, 1) / 4, keep[:, None, :]
    weights = jnp.where(shown, nn.softmax(scores), 0) if bug else nn.softmax(scores, where=shown)  # fault
    return nn.Dense(16)(weights @ v)


@case(MASKED, "leaks-padding")
def mask_argument_ignored(bug, x, keep):
    mask = None if bug else keep[:, None, None, :]
    return nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(2)(x, mask=mask))  # fault


@case(MASKED, "leaks-padding")
def mask_value_near_zero(bug, x, keep):
    return attend(x, lambda scores: jnp.where(keep[:, None, :], scores, -1e-9 if bug else -1e9))  # fault


@case(MASKED, "leaks-padding")
def mean_over_padding(bug, x, keep):
    tokens = nn.MultiHeadDotProductAttention(2)(x, mask=keep[:, None, None, :])
    return tokens.mean(1) if bug else (tokens * keep[..., None]).sum(1) / keep.sum(1, keepdims=True)  # fault


@case(ROWS, "large-epsilon")
def norm_eps_for_momentum(bug, x):
    norm = nn.BatchNorm(False, epsilon=0.8) if bug else nn.BatchNorm(False, momentum=0.8)
    return nn.Dense(2)(nn.relu(norm(nn.Dense(16)(x))))  # fault


@case({"x": "f32[4, 16]", "label": "i32[4]"}, "loss-input")
def relu_on_logits(bug, x, label):
    logits = nn.Dense(5)(nn.relu(nn.Dense(32)(x)))
    logits = nn.relu(logits) if bug else logits  # fault
    return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean()


@case({"x": "f32[batch, 16]", "y": "f32[batch, 1]"}, "loss-input")
def relu_before_the_logits(bug, x, y):
    logits = nn.Dense(1)(x)
    return optax.sigmoid_binary_cross_entropy(nn.relu(logits) if bug else logits, y).mean()  # fault


@case({"x": "f32[batch, 16]", "y": "f32[batch, 2]"}, "no-gradient")
def only_the_indices_of_top_k(bug, x, y):
    values, indices = jax.lax.top_k(nn.Dense(8)(x), 2)  # fault
    return (((indices if bug else values) - y) ** 2).mean()
