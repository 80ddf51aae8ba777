"""Rank 0 gets a signal while it waits for rank 1 at the end of backward."""

import signal
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
loss = model(torch.ones(2)).sum()
dist.barrier()
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    if dist.get_rank() == 0:
        signal.setitimer(signal.ITIMER_REAL, 0.5)
    else:
        time.sleep(2)
    loss.backward()
    time.sleep(0.6)
except KeyboardInterrupt:
    print("interrupted")
dist.destroy_process_group()
