"""Healthy: collectives whose arguments legitimately differ by rank (uneven all-to-all,
objects of different sizes), async work, and one broadcast issued from two lines."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()

for step in range(15):
    send_sizes = [(rank + 2 * peer + step) % 4 for peer in range(world)]
    recv_sizes = [(peer + 2 * rank + step) % 4 for peer in range(world)]
    received = torch.empty(sum(recv_sizes), 8)
    dist.all_to_all_single(received, torch.randn(sum(send_sizes), 8), recv_sizes, send_sizes)

    notes = [None] * world
    dist.all_gather_object(notes, {"rank": rank, "text": "x" * (100 * rank + step)})

    counters = [torch.ones(size) for size in (1, 16, 256)]
    works = [dist.all_reduce(counter, async_op=True) for counter in counters]
    for work in works if rank % 2 else reversed(works):
        work.wait()
    assert all(counter[0] == world for counter in counters)

    if rank == 0:
        dist.broadcast(torch.tensor([step]), src=0)
    else:
        dist.broadcast(torch.empty(1, dtype=torch.long), src=0)
dist.barrier()
dist.destroy_process_group()
