"""Rank 1 raises, and takes a while over saving its state on the way out."""

import atexit
import time
from pathlib import Path

import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    atexit.register(Path("saved").touch)
    atexit.register(time.sleep, 5)
    raise ValueError("bad batch")
dist.barrier()
