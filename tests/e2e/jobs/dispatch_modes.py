"""Makes 10 real all_reduces, each by another way through the dispatcher, and prints what the job can see."""

import warnings

import torch
import torch.distributed as dist
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def reduced(tensor):
    dist.all_reduce(tensor)
    return tensor


def with_gradient():
    leaf = torch.ones(2, requires_grad=True)
    result = reduced(leaf * 3)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        result.sum().backward()
    return leaf.grad, ["autograd kernel was not registered" in str(one.message) for one in warned]


class Seen(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "c10d":
            print("a mode saw", function)
        return function(*args, **kwargs or {})


plain = reduced(torch.ones(2))
print("plain", plain, plain._version)
print("gradient", with_gradient())
with torch.no_grad():
    print("no_grad", reduced(torch.ones(2, requires_grad=True)))
with torch.inference_mode():
    print("inference", reduced(torch.ones(2)))
with torch.autocast("cpu"):
    print("autocast", reduced(torch.ones(2)))
with Seen():
    print("mode", reduced(torch.ones(2)).tolist())
with enable_python_dispatcher():
    print("Python's dispatcher", reduced(torch.ones(2)).tolist())
print("sparse", reduced(torch.ones(2).to_sparse()).to_dense())
with torch.profiler.profile() as profile:
    reduced(torch.ones(2))
print("profiled", [event.name for event in profile.events() if event.name.startswith("c10d")])


def own_rule(keys, *arguments):
    print("the job's own autograd kernel ran")
    return torch.ops.c10d.allreduce_.default.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


library = torch.library.Library("c10d", "IMPL")
library.impl("allreduce_", own_rule, "Autograd", with_keyset=True)
print("own rule", with_gradient())
dist.destroy_process_group()
