"""A search for operands that the guard accepts and on which f16x3 breaks the contract, in the NumPy model."""

import model
import numpy as np
import pytest
from hypothesis import given, settings, target
from hypothesis import strategies as st
from support import ULP, error_over_bound, normal


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_what_the_guard_accepts_stays_within_the_bound(seed):
    a, b = model.nasty(seed)
    if model.guard_allows(a, b):
        assert target(error_over_bound(model.f16x3(a, b), a, b)) <= 1


def test_the_search_reaches_both_sides_of_the_guard_and_unguarded_f16x3_fails():
    cases = [model.nasty(seed) for seed in range(150)]
    refused = [(a, b) for a, b in cases if not model.guard_allows(a, b)]
    assert 30 < len(refused) < 120
    assert max(error_over_bound(model.f16x3(a, b), a, b) for a, b in refused) > 1


def test_integers_are_exact_where_the_guard_accepts_and_not_everywhere():
    outcomes = set()
    for a, b in map(model.nasty_integers, range(150)):
        if (abs(a).astype(float) @ abs(b)).max() < 2**23:
            outcomes.add((model.guard_allows(a, b), np.array_equal(model.f16x3(a, b), a @ b)))
            np.testing.assert_array_equal(model.bf16x6(a, b), a @ b)
    assert (True, False) not in outcomes
    assert {(True, True), (False, False)} <= outcomes


@given(st.integers(0, 2**32), st.integers(1, 40))
def test_bf16x6_needs_no_guard(seed, k):
    rng = np.random.default_rng(seed)
    a, b = (
        x * np.exp2(rng.integers(low, low + 30, x.shape)).astype("f")
        for x, low in ((normal(4, k, seed=seed), -149), (normal(k, 4, seed=seed), 70))
    )
    assert error_over_bound(model.bf16x6(a, b), a, b) <= 1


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


def drift(result, a, b):
    exact = a.astype(float) @ b
    return ((result - exact) * exact).sum() / (exact**2).sum() / ULP


@pytest.mark.parametrize("k", [256, 512])
def test_neither_split_drifts_where_it_runs(k):
    x, y = normal(64, k), normal(k, 64, seed=1)
    for a, b, allowed in ((x, y, True), (x.clip(0), y, True), (abs(x), abs(y), False), (np.exp(x), np.exp(y), False)):
        assert model.guard_allows(a, b) == allowed
        assert abs(drift(model.bf16x6(a, b), a, b)) <= 0.35
        assert (abs(drift(model.f16x3(a, b), a, b)) <= 0.35) == allowed


def test_the_nudge_spares_copies():
    values, permutation = normal(8, 256), np.eye(256, dtype="f")[::-1]
    np.testing.assert_array_equal(model.bf16x6(values, permutation), values[:, ::-1])
