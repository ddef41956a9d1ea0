"""The checked way to run a job, wherever its arrays are."""

from typing import Any

from gemm.arrays import KINDS, DeviceArray
from gemm.call import Call, prepare
from gemm.host import run_on_host
from gemm.job import Job, pointers_of
from gemm.operands import are_on_host, borrowed


def execute(job: Job) -> tuple[Any, Call | None]:
    """The result, and the prepared call if the arrays were on a GPU."""
    arrays, call = job.arrays, None
    resident = {name: x for name, x in arrays.items() if type(x) is DeviceArray and x.from_host}
    kind = KINDS[type(next(iter(arrays.values())))]
    if are_on_host({name: x for name, x in arrays.items() if name not in resident}):
        result = run_on_host(job, resident)
    else:
        with borrowed(arrays, job.stream) as site:
            call = prepare(job.signature(site.views), site.device, job.request)
            result = job.launch(call, kind, site.like, pointers_of(site.views), site.stream)
            site.kept.append(result)
    if (out := arrays.get("out")) is None:
        return kind.export(result) if call else kind.from_numpy(result), call
    KINDS[type(out)].written((out,))
    return out, call
