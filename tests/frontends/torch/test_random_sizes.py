"""Random modules under named sizes, held against real runs at sizes from 16 to 30,000."""

import math
import os
import random
from contextlib import suppress
from itertools import product

import pytest
from real_runs import compare, is_allowed

import modelviz as mv
from support import need_module

torch = need_module("torch")

MODULES = int(os.environ.get("MODELVIZ_RANDOM_MODULES", "200"))
STEPS = """
x = x[..., :{large}]
x = x[..., -{large}:]
x = x[..., {small}:]
x = x[..., :-{small}]
x = x[..., ::{small}]
x = x[..., 1::{small}]
x = x[..., : n // {small}]
x = x[..., : n // {multiple} * {multiple}]
x = x[..., : min(n, {large})]
x = x[..., : int(n * 0.{small})]
x = x[..., : math.ceil(n / {small})]
x = x[..., : int(math.sqrt(n)) + {small}]
x = F.pad(x, (0, -n % {multiple}))
x = F.pad(x, (0, {multiple} - n % {multiple}))
x = F.pad(x, (0, max(0, {large} - n)))
x = F.pad(x, (0, math.ceil(n / {multiple}) * {multiple} - n))
x = F.pad(x, (0, {multiple} - n % {multiple})) if n % {multiple} else x
x = F.max_pool1d(x, {small})
x = F.max_pool1d(x, 3, {small}, 1, ceil_mode=True)
x = F.avg_pool1d(x, {small}, ceil_mode=True)
x = F.conv1d(x, x.new_ones(2, 2, {small}), stride={other})
x = F.conv1d(x, x.new_ones(2, 2, 3), padding={small}, dilation={other})
x = F.conv_transpose1d(x, x.new_ones(2, 2, {small}), stride=2)
x = F.interpolate(x, scale_factor=0.{small})
x = x + F.interpolate(F.avg_pool1d(x, {small}), scale_factor={small})
x = x.reshape(b, 2, n // {small}, {small}).sum(3)
x = x.unfold(2, {small}, {other}).sum(3)
x = x.chunk({small}, 2)[0]
x = torch.cat([x, x[..., ::{small}]], 2)
x = x[..., ::2] if n > {large} else x
x = F.pad(x, (0, {small})) if n < {large} else x[..., 1:]
x = x[..., :-1] if n % 2 else x
x = x[..., :{multiple}] if b > {multiple} else x
""".strip().splitlines()


def random_module(rng):
    numbers = {
        "small": range(2, 8),
        "other": range(1, 4),
        "multiple": (4, 8, 14, 32, 100),
        "large": (20, 64, 224, 1000, 4096),
    }
    steps = [
        rng.choice(STEPS).format(**{name: rng.choice(options) for name, options in numbers.items()})
        for _ in range(rng.randint(1, 4))
    ]
    return steps, module_of(steps)


def module_of(steps):
    body = "".join(f"        b, _, n = x.shape\n        {step}\n" for step in steps)
    scope = {"torch": torch, "F": torch.nn.functional, "math": math}
    exec(f"class Net(torch.nn.Module):\n    def forward(self, x):\n{body}        return x", scope)
    return scope["Net"]()


def real_runs(module, rng):
    lengths = [round(16 * (30_000 / 16) ** rng.random()) for _ in range(24)]
    for length in [16, 30_000, *lengths, *(length // 420 * 420 + 420 for length in lengths[:4])]:
        binding = {"b": rng.choice([2, 5, 40] if length < 3000 else [2, 5]), "n": length}
        try:
            yield binding, [module(torch.zeros(binding["b"], 2, length)).shape]
        except RuntimeError:
            continue


@pytest.mark.slow
def test_no_size_of_a_random_module_is_wrong():
    faults, exact = [], 0
    for seed in range(MODULES):
        steps, module = random_module(rng := random.Random(seed))
        verdict = compare(mv.check(module, {"x": "f32[b, 2, n]"}), list(real_runs(module, rng)))
        faults += [f"{seed}: {steps}: {fault}" for fault in verdict.faults[:1]]
        exact += verdict.exact == verdict.sizes
    print(f"{exact} of {MODULES} modules have every size exact")
    assert not faults, "\n".join(faults)
    assert exact > MODULES * 0.6


NEEDS = "x = x + F.interpolate(F.avg_pool1d(x, {0}), scale_factor={0})".format
HARD = {
    "a branch within one layer": ["x = x[..., :4] if b > 4 else x", "x = F.pad(x, (0, -n % 14))"],
    "two multiples within one layer": ["x = x.reshape(b, 2, n // 6, 6).sum(3)", NEEDS(3)],
    "a multiple after a branch": ["x = F.pad(x, (0, 5)) if n < 20 else x[..., 1:]", NEEDS(7)],
    "a multiple that only one way can meet": [
        "x = x[..., :8] if b > 8 else x",
        "x = x.reshape(b, 2, n // 7, 7).sum(3)",
    ],
    "a multiple that rules out the other way": [
        "x = x[..., : n // 4 * 4]",
        "x = F.pad(x, (0, 14 - n % 14)) if n % 14 else x",
        "x = x.reshape(b, 2, n // 4, 4).sum(3)",
    ],
    "a rounding that is guessed": [
        "x = F.conv_transpose1d(x, x.new_ones(2, 2, 4), stride=2)",
        "x = F.pad(x, (0, 2)) if n < 20 else x[..., 1:]",
        "x = x.unfold(2, 7, 3).sum(3)",
        "x = x.chunk(2, 2)[0]",
    ],
    "other sizes that work below a bound": [
        "x = torch.cat([x, x[..., ::7]], 2)",
        "x = x[..., 4:]",
        "x = x[..., :64]",
        NEEDS(7),
    ],
    "other sizes that work in a later period": [
        "x = F.max_pool1d(x, 3, 3, 1, ceil_mode=True)",
        "x = x[..., : int(n * 0.6)]",
        "x = x.reshape(b, 2, n // 2, 2).sum(3)",
    ],
}


@pytest.mark.parametrize("name", HARD)
def test_no_size_is_wrong_where_few_runs_would_show_it(name):
    module, runs = module_of(HARD[name]), []
    for b, n in product((2, 40), range(16, 200)):
        with suppress(RuntimeError):
            runs.append(({"b": b, "n": n}, [module(torch.zeros(b, 2, n)).shape]))
    assert runs
    assert compare(mv.check(module, {"x": "f32[b, 2, n]"}), runs).faults == []


@pytest.mark.parametrize(
    ("condition", "allowed", "refused"),
    [
        ("h and w must be multiples of 32", 64, 48),
        ("h must be a multiple of 32, or up to 7 less", 57, 56),
        ("h must be 1 more than a multiple of 4", 9, 8),
    ],
)
def test_the_judge_reads_conditions(condition, allowed, refused):
    assert [is_allowed(condition, {"h": n, "w": 32}) for n in (allowed, refused)] == [True, False]
