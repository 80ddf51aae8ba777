"""All-reduces until the file `go` appears. Then rank 1 diverges, or all finish, as the file says."""

import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
go = Path("go")
told = torch.zeros(1)
while not told:
    told.fill_(go.exists())
    dist.all_reduce(told)
    Path("started").touch()
    time.sleep(0.01)
if go.read_text() == "diverge" and dist.get_rank() != 1:
    dist.all_reduce(told)
dist.barrier()
Path(f"finished{dist.get_rank()}").touch()
dist.destroy_process_group()
