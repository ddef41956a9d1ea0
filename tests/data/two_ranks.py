"""DDP and DTensor on two ranks that share one GPU, beside the same work in one process with routing off."""

import copy
import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard

import gemm
from gemm.runtime import executable

rank = int(os.fork() == 0)
torch.cuda.set_device(0)
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
torch.manual_seed(0)
model, x = torch.nn.Linear(512, 512, device="cuda"), torch.randn(2, 512, 512, device="cuda")
alone = copy.deepcopy(model)
alone(x).square().mean().backward()
product = x[rank] @ x[0]

with gemm.torch.enabled():
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(x[rank]).square().mean().backward()
    mesh = DeviceMesh.from_group(dist.group.WORLD, "cuda")
    with mock.patch.object(executable, "cuLaunchKernelEx", wraps=executable.cuLaunchKernelEx) as launch:
        sharded = DTensor.from_local(x[rank], mesh, [Shard(0)]) @ DTensor.from_local(x[0], mesh, [Replicate()])
torch.testing.assert_close(model.weight.grad, alone.weight.grad)
torch.testing.assert_close(sharded.to_local(), product, atol=1e-3, rtol=0)
assert launch.called, "the product was not routed"
print("agrees", flush=True)
dist.destroy_process_group()
if rank == 0:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
