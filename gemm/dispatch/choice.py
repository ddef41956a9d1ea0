"""Chooses a config for a problem."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gemm.base import memo
from gemm.dispatch import bucket, catalogue, invariance, tuned
from gemm.dispatch.candidates import candidates, configs_of, fastest, fault, program, ranked, valid_configs
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.kernels.families import AnyConfig
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Program
from gemm.problem.problem import Problem

MAX_WORKSPACE = 1 << 30  # bytes, unless nothing within it meets the caller's tile and split_k

# Each is told of every problem that a call or a plan brings, with its precision.
observers: list[Callable[[Problem, str], None]] = []

_by_bucket = memo.shared()


class Choice(NamedTuple):
    config: AnyConfig
    reason: str
    program: Program


def note(problem: Problem, request: Request) -> None:
    for observer in tuple(observers):
        observer(problem, request.precision)


def choose(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    """From the first of: the request, the user's tuning, the cost model."""
    if request.tile is None and request.split_k is None and (choice := _tuned(problem, gpu, request)):
        return choice
    return untuned(problem, gpu, request)


def untuned(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    reason = "the cost model's choice" if request.tile is None else "named by the caller"
    request = invariance.settled(problem, gpu, request)  # by the problem's own sizes, and not its bucket's
    config = _for_bucket(problem, gpu, request) if request.tile is None else None
    if config is None or fault(problem, config, gpu):
        config = fastest(problem, gpu, field(problem, gpu, request))
    first = Choice(config, reason, program(problem, config, gpu))
    if first.program.workspace_size <= MAX_WORKSPACE:
        return first
    choices = _choices(
        problem, gpu, field(problem, gpu, request), f"{reason} within {MAX_WORKSPACE >> 30} GiB of workspace"
    )
    return next((other for other in choices if other.program.workspace_size <= MAX_WORKSPACE), first)


def leanest(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    """The fastest of the configs that need least workspace."""
    choices = _choices(problem, gpu, field(problem, gpu, request), "it needs least workspace")
    return min(choices, key=lambda choice: choice.program.workspace_size)


def field(problem: Problem, gpu: Gpu, request: Request) -> list[AnyConfig]:
    """The configs that an untuned call chooses from: the catalogue's, unless it asks for a tile or a precision."""
    return _field(problem, gpu, request) or candidates(problem, gpu, request)


def _field(problem: Problem, gpu: Gpu, request: Request) -> list[AnyConfig]:
    if not request.is_catalogued:
        return valid_configs(problem, gpu, request)
    suited = configs_of(problem, gpu, catalogue.offers(problem, gpu), request.split_k)
    return suited or configs_of(problem, gpu, catalogue.offers(problem, gpu, suited=False), request.split_k)


def _for_bucket(problem: Problem, gpu: Gpu, request: Request) -> AnyConfig | None:
    """The choice for the bucket's own problem, so it does not matter which of its members came first."""
    key = (bucket.of(problem), gpu, request)
    if (config := _by_bucket.get(key)) is None and (configs := _field(typical := key[0].problem(), gpu, request)):
        config = memo.remember(_by_bucket, key, fastest(typical, gpu, configs))
    return config


def _choices(problem: Problem, gpu: Gpu, configs: list[AnyConfig], reason: str) -> Iterator[Choice]:
    for _, config in ranked(problem, gpu, configs):
        yield Choice(config, reason, program(problem, config, gpu))


def _tuned(problem: Problem, gpu: Gpu, request: Request) -> Choice | None:
    if not (tables := tuned.tables(gpu.name)):
        return None
    column_major = not problem.out.along_rows and min(problem.m, problem.n) > 1
    if column_major or any(problem.packed) or not problem.flops:  # the tuner times none of these
        return None
    shape = Shape.of(problem, request.precision)
    for entry, path in tuned.entries_for(shape, gpu.name, tables):
        try:
            config = config_of(entry, problem, gpu, request.precision)
        except (TypeError, ValueError) as error:
            tuned.skip(f"the entry for {shape} in {path}", error)
        else:
            return Choice(config, f"tuned, in {path}", program(problem, config, gpu))
    return None


def may_replace(config: AnyConfig, problem: Problem, gpu: Gpu, request: Request) -> bool:
    """Whether tuning may put it in the place of the untuned choice."""
    return not request.batch_invariant or invariance.have_one_order(config, untuned(problem, gpu, request).config)


def config_of(entry: tuned.Entry, problem: Problem, gpu: Gpu, precision: str) -> AnyConfig:
    """The config that a tuning entry names, or an error that says why it is stale."""
    request = Request.of(precision, entry.get("tile", ""), entry.get("split_k", 1), problem.batch_invariant)
    for config in candidates(problem, gpu, request):
        if config.precision == entry.get("arithmetic"):
            if not may_replace(config, problem, gpu, Request.of(precision, None, None, problem.batch_invariant)):
                raise ValueError(f"{config} sums in another order than the other batch sizes' kernels")
            return config
    raise ValueError(f"{request.tile} does not offer the arithmetic {entry.get('arithmetic')!r} here")
