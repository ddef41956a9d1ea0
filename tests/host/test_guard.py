"""A search for operands that the guard accepts and on which f16x3 breaks the contract, in the NumPy model."""

import model
import numpy as np
import pytest
from hypothesis import given, settings, target
from hypothesis import strategies as st
from support import ULP, error_over_bound, normal

from gemm.problem.reference import drift, relative_error


def each(*names):
    return pytest.mark.parametrize("kernel", [model.KERNELS[name] for name in names], ids=names)


every_kernel, every_guarded = each(*model.KERNELS), each(*(name for name in model.KERNELS if "mma on" not in name))


@every_guarded
@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_what_the_guard_accepts_stays_within_the_bound(kernel, seed):
    a, b = model.nasty(seed)
    if model.guard_allows(a, b):
        assert target(error_over_bound(kernel.f16x3(a, b), a, b)) <= 1


@every_guarded
def test_the_search_reaches_both_sides_of_the_guard_and_unguarded_f16x3_fails(kernel):
    cases = [model.nasty(seed) for seed in range(150)]
    refused = [(a, b) for a, b in cases if not model.guard_allows(a, b)]
    assert 30 < len(refused) < 120
    assert max(error_over_bound(kernel.f16x3(a, b), a, b) for a, b in refused) > 1


@every_kernel
def test_integers_are_exact_where_the_guard_accepts_and_not_everywhere(kernel):
    outcomes = set()
    for a, b in map(model.nasty_integers, range(150)):
        if (abs(a).astype(float) @ abs(b)).max() < 2**23:
            outcomes.add((model.guard_allows(a, b), np.array_equal(kernel.f16x3(a, b), a @ b)))
            np.testing.assert_array_equal(kernel.bf16x6(a, b), a @ b)
    assert (True, False) not in outcomes
    assert {(True, True), (False, False)} <= outcomes


@every_kernel
@given(st.integers(0, 2**32), st.integers(1, 40))
def test_bf16x6_needs_no_guard(kernel, seed, k):
    rng = np.random.default_rng(seed)
    a, b = (
        x * np.exp2(rng.integers(low, low + 30, x.shape)).astype("f")
        for x, low in ((normal(4, k, seed=seed), -149), (normal(k, 4, seed=seed), 70))
    )
    assert error_over_bound(kernel.bf16x6(a, b), a, b) <= 1


@pytest.mark.parametrize(
    ("a", "allowed"),
    [
        (normal(512, 512), True),
        (np.maximum(normal(512, 512), 0), True),
        (normal(512, 512) * (np.arange(512) % 2)[:, None].astype("f"), True),
        (normal(512, 512) + 500 * np.eye(512, dtype="f"), True),
        (abs(normal(512, 512)), True),
        (np.eye(512, dtype="f"), False),
        (np.where(np.eye(512), np.inf, normal(512, 512)), False),
        (normal(512, 512) * 2.0**-120, False),
    ],
    ids=["normal", "relu", "zero rows", "outliers", "positive", "identity", "infinite", "tiny"],
)
def test_the_guard_passes_common_data_and_stops_the_rest(a, allowed):
    assert model.guard_allows(a, normal(512, 512, seed=1)) == allowed


@every_kernel
@pytest.mark.parametrize("k", [256, 512])
def test_neither_split_drifts_where_it_runs_and_both_are_near_plain_sums(kernel, k):
    x, y = normal(48, k), normal(k, 48, seed=1)
    u, v = (np.random.default_rng(k).random(z.shape, "f") for z in (x, y))
    for a, b, allowed in (
        (x, y, True),
        (x.clip(0), y, True),
        (x + 0.5, y + 0.5, True),
        (u, v, False),
        (np.exp(x), np.exp(y), False),
    ):
        assert model.guard_allows(a, b) == allowed
        exact = a.astype(float) @ b
        for result in [kernel.bf16x6(a, b), *[kernel.f16x3(a, b)] * allowed]:
            assert abs(drift(result, exact)) <= 0.35
            assert relative_error(result, exact) <= 4 * ULP


@every_guarded
def test_f16x3_would_drift_on_operands_of_one_sign(kernel):
    a, b = np.exp(normal(48, 256)), np.exp(normal(256, 48, seed=1))
    assert drift(kernel.f16x3(a, b), a.astype(float) @ b) < -0.35


@each("mma on Ampere", "mma on Hopper")
@pytest.mark.parametrize("k", [8, 32, 64, 160, 250])
def test_short_heavy_tailed_sums_through_mma(kernel, k):
    a, b = np.exp(2 * normal(64, k)), np.exp(2 * normal(k, 64, seed=1))
    assert relative_error(kernel.bf16x6(a, b), a.astype(float) @ b) <= 4 * ULP


@every_kernel
@given(st.integers(0, 2**32), st.integers(1, 40))
def test_terms_that_the_adder_cuts_most_stay_within_the_bound(kernel, seed, k):
    """One large product, and others just short of a multiple of what the adder keeps of them."""
    rng = np.random.default_rng(seed)
    a = np.float32((2 - 2.0 ** -rng.integers(7, 24, (4, k))) * 2.0 ** -rng.integers(23, 28, (4, k)))
    a[np.arange(4), rng.integers(k, size=4)] = 1 + 2.0**-8 - 2.0**-23
    b = np.ones((k, 2), "f") * np.float32([1, 1 + 2.0**-8 - 2.0**-23])
    signs = np.float32(rng.choice([-1, 1], k))  # which hide that the products have one
    for x, y in ((a, b), (a * signs, b * signs[:, None])):
        assert error_over_bound(kernel.bf16x6(x, y), x, y) <= 1


@each("mma on Ampere", "mma on Hopper")
def test_mma_is_symmetric_on_either_adder_unless_a_launch_has_looked_for_that(kernel):
    a = normal(48, 64) * np.exp2(4 * normal(48, 64, seed=1))
    np.testing.assert_array_equal(result := kernel.bf16x6(a, a.T), result.T)
    result = kernel._replace(family="mma presplit").bf16x6(a, a.T)
    assert not np.array_equal(result, result.T)


@every_kernel
def test_bf16x6_copies_exactly(kernel):
    values, permutation = normal(8, 256), np.eye(256, dtype="f")[::-1]
    np.testing.assert_array_equal(kernel.bf16x6(values, permutation), values[:, ::-1])
