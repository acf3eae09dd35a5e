"""Errors of shape, JAX's own silent bugs, and what a trace can't follow."""

import pytest

import modelviz as mv
from support import findings, gives, need_module, report_of

jax, eqx = need_module("jax"), need_module("equinox")
nnx, nn = need_module("flax.nnx"), need_module("flax.linen")
jnp, lax, random = jax.numpy, jax.lax, jax.random

X = {"x": "f32[batch, 8]"}
WITH_WEIGHTS = {"params": "f32[8, 4]", **X}


def codes(model, inputs=X):
    return [each.code for each in mv.check(model, inputs).diagnostics]


class Faulty(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(3, 8, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(16, rngs=rngs)
        self.a = nnx.Linear(1024, 32, rngs=rngs)
        self.b = nnx.Linear(32, 16, rngs=rngs)
        self.c = nnx.Linear(32, 10, rngs=rngs)

    def __call__(self, x):
        x = self.norm(self.conv(x))
        x = self.a(x.reshape(x.shape[0], -1))
        return self.c(self.b(nnx.relu(x)) + x)


def test_each_independent_fault_is_told_once_with_its_origin_and_help():
    report = report_of(nnx.eval_shape(lambda: Faulty(nnx.Rngs(0))), {"x": "f32[batch, 8, 8, 3]"})
    assert [(each.code, each.node, each.origin, each.help) for each in report.diagnostics] == [
        ("size-mismatch", "norm", "conv", "set num_features=8"),
        ("size-mismatch", "a", "reshape", "set in_features=512"),
        (
            "broadcast",
            "add",
            "b",
            "make the two sizes agree: 16 from b (out_features), and 32 from a (out_features)",
        ),
    ]
    assert report.nodes["a"].result.parameters == 1025 * 32


def test_a_layer_of_equinox_that_gets_a_sequence_is_told_to_use_vmap():
    layer = eqx.filter_eval_shape(eqx.nn.MLP, 8, 4, 4, 1, key=random.key(0))
    (found,) = mv.check(layer, ["f32[5, 8]"]).diagnostics
    assert found.code == "rank" and "jax.vmap" in found.help


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda x: x @ jnp.ones((4, 4)), "size-mismatch"),
        (jax.jit(lambda x: jax.checkpoint(lambda y: y @ jnp.ones((4, 4)))(x)), "size-mismatch"),
        (lambda x: jax.vmap(lambda row: row + jnp.ones(3))(x), "broadcast"),
        (lambda x: jnp.concatenate([x, x.T]), "size-mismatch"),
        (lambda x: x.reshape(x.shape[0], 3, 3), "reshape"),
        (lambda x: jnp.einsum("ab,bc->ac", x, jnp.ones((7, 2))), "broadcast"),
        (lambda x: lax.scan(lambda c, row: (jnp.concatenate([c, row]), None), x[0], x), "trace"),
        (lambda x: x.no_such_thing, "trace"),
    ],
)
def test_a_function_that_fails(function, code):
    (found,) = mv.check(function, X).diagnostics
    assert (found.severity, found.code, found.file) == ("error", code, __file__)


def test_a_check_leaves_nothing_in_the_cache_of_a_compiled_function():
    function = jax.jit(lambda x: x @ jnp.ones((4, 4)))
    assert codes(function, {"x": "f32[2, 8]"}) == ["size-mismatch"]
    with pytest.raises(TypeError, match="dot_general"):
        function(jnp.ones((2, 8)))


def test_a_live_module_is_left_as_it_was():
    model = nnx.Sequential(nnx.BatchNorm(8, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    before, call = jax.tree.leaves(nnx.state(model)), nnx.BatchNorm.__call__
    assert mv.check(model, jnp.ones((2, 8))).parameters == 16
    assert all(a is b for a, b in zip(before, jax.tree.leaves(nnx.state(model)), strict=True))
    assert nnx.BatchNorm.__call__ is call


class Sowing(nnx.Module):
    def __init__(self, rngs):
        self.gate, self.head = nnx.Linear(8, 2, rngs=rngs), nnx.Linear(8, 3, rngs=rngs)

    @nnx.jit
    def __call__(self, x):
        self.sow(nnx.Intermediate, "loss", self.gate(x))
        return self.head(x)


def test_a_module_that_a_function_takes_or_names_is_counted_and_unchanged():
    model, x = Sowing(nnx.Rngs(0)), jnp.ones((2, 8))
    for report in (
        mv.check(model, x),
        mv.check(lambda x: model(x), x),
        mv.check(lambda net, x: net(x), (model, x)),
    ):
        assert (list(report.diagnostics), report.parameters) == ([], 45)
    assert hasattr(model, "gate") and not hasattr(model, "loss")
    assert list(report_of(model, X).nodes) == ["x", "gate", "head"]


def test_real_arguments_may_be_nested_and_hold_a_key():
    def loss(params, batch, key):
        return ((batch["x"] @ params["w"] + random.normal(key, (3,))) ** 2).mean()

    arguments = {"w": jnp.ones((8, 3))}, {"x": jnp.ones((2, 8))}, random.key(0)
    for function in loss, jax.jit(jax.grad(loss)):
        report = mv.check(function, arguments)
        assert (list(report.diagnostics), report.parameters) == ([], 24)


def test_a_fault_under_a_scan_of_linen_is_told_once():
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return x + nn.Dense(4)(x), None

    blocks = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
    assert codes(blocks(), [X["x"], None]) == ["broadcast"]


# Keys


def noise(key):
    return random.normal(key, (8,))


def carried_key(x, key):
    def step(carry, row):
        key, own = random.split(carry)
        return key, row + noise(own)

    return lax.scan(step, key, x)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, key: x * noise(key) + random.uniform(key, (8,)),
        lambda x, key: x * noise(key) + noise(random.split(key)[0]),
        lambda x, key: x * noise(random.split(key)[1]) + noise(random.split(key)[1]),
        lambda x, key: x * noise(random.fold_in(key, 1)) + noise(random.fold_in(key, 1)),
        lambda x, key: x * jax.jit(noise)(key) + jax.jit(noise)(key),
        lambda x: x * noise(random.PRNGKey(0)) + noise(random.PRNGKey(0)),
        lambda x, key: lax.scan(lambda c, row: (c, row + noise(key)), 0, x)[1],
        lambda x, key: eqx.nn.Dropout()(eqx.nn.Dropout()(x, key=key), key=key),
    ],
)
def test_a_key_that_is_used_twice(function):
    assert codes(function) == ["key-reuse"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, key: x + sum(map(noise, random.split(key, 3))),
        lambda x, key: x + sum(noise(random.fold_in(key, step)) for step in range(3)),
        lambda x, key: lax.cond(x.sum() > 0, lambda: x + noise(key), lambda: x * noise(key)),
        lambda x, key: lax.fori_loop(0, 3, lambda step, x: x + noise(random.fold_in(key, step)), x),
        lambda x, key: (noise(key), x + noise(key))[1],
        lambda x, key, other_key: x * noise(key) + noise(other_key),
        lambda x, key: x * noise(key) + noise(random.key(0)),
        carried_key,
    ],
)
def test_keys_that_are_used_once(function):
    assert codes(function) == []


# Indices


@pytest.mark.parametrize("template", ["f32[batch, 8]", "f32[4, 8]"])
@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda x: x[:, 8], "index 8 is out of range for axis 1"),
        (lambda x: x[..., None, -9], "index -9 is out of range for axis 1"),
        (lambda x: jax.vmap(lambda row: row[8])(x), "index 8 is out of range for axis 1"),
        (lambda x: x[:, jnp.arange(12)], "index 11 is out of range"),
        (lambda x: jnp.take(x, jnp.array([9]), 1), "fills in NaN"),
        (lambda x: x.at[:, 9].set(0), "drops the update"),
        (lambda x: (x[:, 7], x[:, -8], x[:, :100], x[:, jnp.arange(8) - 8]), None),
        (lambda x: x.at[:, 9].set(0, mode="drop"), None),
        (lambda x: jnp.where(jnp.arange(9) < 8, x[:, jnp.arange(9)], 0), None),
    ],
)
def test_a_constant_index(function, says, template):
    found = mv.check(function, [template]).diagnostics
    assert [(each.code, says in each.message) for each in found] == [("index-range", True)] * bool(says)


def test_a_sequence_that_is_longer_than_its_table_of_positions():
    class Positions(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x + nn.Embed(16, 4)(jnp.arange(x.shape[1]))

    assert [codes(Positions(), [f"f32[2, {n}, 4]"]) for n in (16, 17)] == [[], ["index-range"]]


# Gradients


@jax.custom_vjp
def straight_through(x):
    return jnp.round(x)


straight_through.defvjp(lambda x: (jnp.round(x), None), lambda _, gradient: (gradient,))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (jnp.round, ["no-gradient"]),
        (straight_through, []),
        (lax.stop_gradient, []),
        (lambda y: y + lax.stop_gradient(jnp.round(y) - y), []),
    ],
)
def test_a_cut_gradient(function, expected):
    assert codes(lambda params, x: function(x @ params), WITH_WEIGHTS) == expected


def test_a_column_against_a_row():
    inputs = {"params": "f32[8, 1]", **X, "y": "f32[batch]"}
    assert codes(lambda params, x, y: ((x @ params - y) ** 2).mean(), inputs) == ["silent-broadcast"]
    assert codes(lambda params, x, y: (((x @ params)[:, 0] - y) ** 2).mean(), inputs) == []


# What a trace can't follow


def test_a_primitive_with_no_rule_is_unchecked_and_has_its_shapes():
    report = report_of(lambda x: jnp.linalg.svd(x * 2)[1], {"x": "f32[4, 8]"})
    assert (findings(report), report.unchecked, gives(report)) == ([], ["svd"], ["f32[4]"])


def test_python_that_reads_values_is_no_error_and_no_pass():
    report = report_of(lambda x: x if (2 * x).sum() > 0 else -x, X)
    assert not report.has_errors and "Python reads the values" in report.failure


def test_a_name_that_jax_needs_as_a_number():
    report = report_of(lambda x: sum(x[:, at] for at in range(x.shape[1])), {"x": "f32[batch, seq]"})
    (note,) = report.diagnostics
    assert "only at seq=13" in note.message and gives(report) == ["f32[batch]"]


def test_a_reshape_that_holds_only_at_some_sizes():
    def in_pairs(x):
        return 2 * x.reshape(x.shape[0], x.shape[1] // 2, 2)

    report = report_of(in_pairs, {"x": "f32[batch, seq]"})
    assert findings(report) == [("size-condition", "reshape")] and report.model.testimony.was_heard


def test_a_skip_that_fits_only_at_even_sizes():
    report = report_of(lambda x: x + jnp.repeat(x[:, ::2], 2, 1), {"x": "f32[batch, seq]"})
    (found,) = report.diagnostics
    assert found.code == "size-condition" and "only at seq=96" in found.message


def test_a_shifted_sequence_keeps_its_name():
    report = report_of(lambda x: x[:, 1:].max(1, keepdims=True) * x[:, :-1], {"x": "f32[batch, seq]"})
    assert (findings(report), gives(report)) == ([], ["f32[batch, seq - 1]"])


def test_each_call_of_a_helper_is_a_block():
    def layer(w, x):
        return jnp.tanh(x @ w)

    def net(params, x):
        for w in params:
            x = layer(w, x)
        return x

    report = report_of(net, {"params.0": "f32[8, 8]", "params.1": "f32[8, 8]", **X})
    assert [entry.node.group for id, entry in report.nodes.items() if "tanh" in id] == ["layer", "layer@2"]


def test_a_loop_that_never_ends_on_made_up_values():
    (note,) = mv.check(lambda x: lax.while_loop(lambda y: y.min() > -1, jnp.sin, x), X).diagnostics
    assert note.code == "check-skipped" and "more than 4,096 turns" in note.message


def test_an_axis_of_devices_is_provided():
    assert codes(nn.BatchNorm(False, axis_name="devices"), [X["x"]]) == []
