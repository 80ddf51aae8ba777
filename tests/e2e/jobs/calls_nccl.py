"""Reaches the test double of NCCL through ctypes, as vLLM does the real one, and so passes any interposer.

Every all_reduce of PyTorch's goes to the double too, as it would to NCCL on a GPU.
"""

import ctypes
import os
import signal
import sys

import torch
import torch.distributed as dist

nccl = ctypes.CDLL(sys.argv[2])
FLOAT = 7


class UniqueId(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char * 128),)


def connect(name):
    comm = ctypes.c_void_p()
    nccl.ncclCommInitRank(ctypes.byref(comm), int(os.environ["WORLD_SIZE"]), UniqueId(name), rank)
    return comm


def all_reduce(comm, count):
    nccl.ncclAllReduce(None, None, ctypes.c_size_t(count), FLOAT, 0, comm, stream)


def back_end(tensors, *_):
    all_reduce(of_pytorch, tensors[0].numel())
    done = torch.futures.Future()
    done.set_result(tensors)
    return tensors, torch._C._distributed_c10d._create_work_from_future(done).boxed()


signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a handler of Python's cannot run inside a call
dist.init_process_group("gloo")
rank = dist.get_rank()
stream = ctypes.c_void_p()
nccl.cudaStreamCreate(ctypes.byref(stream))
of_pytorch, own = connect(b"pytorch"), connect(b"own")
library = torch.library.Library("c10d", "IMPL")
library.impl("allreduce_", back_end, "CPU")

for step in range(4):
    if sys.argv[1] == "stuck" and rank == 1 and step == 2:
        nccl.doubleSpin(ctypes.c_double(300), stream)
    dist.all_reduce(torch.ones(8))
    all_reduce(own, 32 if sys.argv[1] == "differs" and rank == 1 and step == 2 else 16)
    nccl.cudaStreamSynchronize(stream)
dist.destroy_process_group()
