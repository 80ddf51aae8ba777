"""Rank 1 sleeps while rank 0 waits. Told to stop, it writes for longer than inspections are apart."""

import os
import signal
import time

import torch.distributed as dist


def save(*_):
    with open("checkpoint", "wb", buffering=0) as file:
        for _ in range(90):
            file.write(bytes(10_000))
            time.sleep(0.1)
    os._exit(1)


dist.init_process_group("gloo")
signal.signal(signal.SIGTERM, save if dist.get_rank() == 1 else signal.SIG_IGN)
dist.barrier()
if dist.get_rank() == 1:
    time.sleep(600)
dist.barrier()
