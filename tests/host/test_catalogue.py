"""Default calls choose from a closed set of kernels, once for each bucket."""

import random
from statistics import geometric_mean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import H100

from gemm.base import memo
from gemm.dispatch import bucket, candidates, catalogue, choice
from gemm.dispatch.gpus import known_gpus, typical_gpus
from gemm.dispatch.request import DEFAULT, Request
from gemm.dispatch.shape import Shape
from gemm.problem.layout import Layout
from gemm.problem.signature import Signature, problem_of
from gemm.tuning import pruning, workloads

sizes = st.integers(0, 17).flatmap(lambda bits: st.integers(2**bits // 2, 2**bits))
gpus = st.sampled_from(list(known_gpus().values()))


@st.composite
def problems(draw):
    """At any strides, with batches that share an operand, empty sizes and a result in either order."""
    m, n, k, batch = draw(sizes), draw(sizes), draw(sizes), draw(st.sampled_from([1, 1, 2, 50, 3000]))
    batch = batch if batch * (m * n + n * k + m * k) < 2**34 else 1

    def layout(rows, cols, may_repeat):
        flipped, step, padding = draw(st.booleans()), draw(st.sampled_from([1, 1, 1, 2])), draw(st.integers(0, 3))
        lines, width = (cols, rows) if flipped else (rows, cols)
        pitch = step * max(width, 1) + padding
        strides = (0 if may_repeat and draw(st.booleans()) else max(lines, 1) * pitch, pitch, step)
        stored = Layout((batch, lines, width), strides)
        return stored.transposed() if flipped else stored

    return problem_of(Signature(layout(m, k, True), layout(k, n, True), out=layout(m, n, False))).folded()


@given(problems(), gpus, st.sampled_from([None, None, 1, 5]))
def test_no_problem_needs_a_kernel_outside_it(problem, gpu, split_k):
    for choose in (choice.choose, choice.leanest):
        assert set(choose(problem, gpu, Request(split_k=split_k)).program.sources) <= set(catalogue.sources(gpu))


@pytest.mark.parametrize("gpu", typical_gpus().values(), ids=lambda gpu: gpu.arch)
def test_it_is_small_and_starts_with_what_most_problems_need(gpu):
    sources = catalogue.sources(gpu)
    assert len(set(sources)) == len(sources) <= 300
    programs = [choice.choose(case.shape.storage.problem, gpu, DEFAULT).program for case in workloads.drawn(60, 3)]
    assert sum(set(program.sources) <= set(sources[: len(sources) // 2]) for program in programs) >= 40


def test_it_and_the_buckets_lose_little_by_the_cost_model():
    losses = []
    for case in (*workloads.drawn(120, 4), *workloads.assorted(60, 4)):
        p = case.shape.storage.problem
        best = candidates.fastest(p, H100, candidates.candidates(p, H100, DEFAULT))
        losses.append(
            candidates.predict(p, choice.choose(p, H100, DEFAULT).config, H100) / candidates.predict(p, best, H100)
        )
    assert geometric_mean(losses) < 1.03


def test_the_choice_does_not_depend_on_the_order_of_calls():
    shapes = [Shape(m, 768, k, transposes="NT") for m in range(1, 700, 9) for k in (250, 256, 3000)]

    def choices():
        memo.forget()
        random.Random(len(seen)).shuffle(shapes)
        return {shape: choice.choose(shape.storage.problem, H100, DEFAULT).config for shape in shapes}

    seen = []
    for _ in range(3):
        seen.append(choices())
    assert seen[0] == seen[1] == seen[2]


def test_a_thousand_heights_are_few_buckets_within_it():
    heights = [Shape(m, 1024, 1024).storage.problem for m in range(1, 1001)]
    assert len(set(map(bucket.of, heights))) <= 32
    needed = {source for problem in heights for source in choice.choose(problem, H100, DEFAULT).program.sources}
    assert needed <= set(catalogue.sources(H100))


@given(problems())
def test_a_buckets_own_problem_is_a_little_larger_and_lies_alike(problem):
    typical = bucket.of(problem).problem()
    assert (typical.transposes, typical.out.along_rows) == (problem.transposes, problem.out.along_rows)
    for name in ("m", "n", "k", "count"):
        assert getattr(problem, name) - 1 <= getattr(typical, name) <= 2 * getattr(problem, name)


def test_a_bucket_that_passes_the_guard_does_not_take_a_shorter_member_there():
    short, long = (Shape(8192, 8192, k).storage.problem for k in (252, 256))
    assert bucket.of(short) == bucket.of(long)
    assert [choice.choose(p, H100, DEFAULT).config.arithmetic for p in (long, short)] == ["guarded", "bf16x6"]


def test_pruning_keeps_within_its_seconds_and_serves_every_layout(monkeypatch):
    monkeypatch.setattr(pruning, "SECONDS", 14)
    monkeypatch.setattr(pruning, "LEAST_WINS", 1)
    parts = pruning.parts(pruning.problems(48, 0))
    assert len(catalogue.as_csv(parts).splitlines()) == 1 + sum(map(len, parts.values()))
    for name, part in parts.items():
        kernels = {
            catalogue.example(offer, transposes, H100).launches[-1].source: pruning.family_of(offer[0]).compile_seconds
            for offer, layouts in part.items()
            for transposes in layouts
        }
        assert 5 < sum(kernels.values()) <= 14 * (1 if name == "sm_90" else pruning.ALLOWANCE)
        assert len(set().union(*part.values())) == 4
    assert {arithmetic for _, arithmetic in parts[catalogue.CUDA_CORES]} == {"ieee"}
