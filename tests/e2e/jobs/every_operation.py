"""Issues each kind of operation on three ranks and checks its result: 19 operations in all."""

import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

warnings.simplefilter("ignore", FutureWarning)
dist.init_process_group("gloo")
rank = dist.get_rank()
after, before = (rank + 1) % 3, (rank - 1) % 3


def mine(count=1):
    return torch.full((count,), float(rank))


def blanks():
    return [torch.empty(1) for _ in range(3)]


def expect(tensors, values):
    assert torch.cat(tensors).tolist() == values


dist.all_reduce(one := mine())
expect([one], [3])
dist.all_reduce_coalesced(two := [mine(), mine(2)], dist.ReduceOp.MAX)
expect(two, [2, 2, 2])
dist.broadcast(one := mine(), 2)
expect([one], [2])
dist.reduce(mine(), 1)
dist.all_gather(three := blanks(), mine())
expect(three, [0, 1, 2])
dist.all_gather_into_tensor(one := torch.empty(3), mine())
expect([one], [0, 1, 2])
dist.gather(mine(), blanks() if rank == 0 else None, 0)
dist.scatter(one := mine(), [torch.ones(1)] * 3 if rank == 0 else None, 0)
expect([one], [1])
dist.reduce_scatter_tensor(one := mine(), mine(3))
expect([one], [3])
dist.all_to_all_single(one := torch.empty(3), mine(3))
expect([one], [0, 1, 2])
expect([functional.all_reduce(mine(), "sum", dist.group.WORLD) + 0], [3])
expect(dist.all_reduce(mine(), async_op=True).get_future().wait(), [3])
dist.monitored_barrier()
dist.barrier()

for work in dist.batch_isend_irecv(
    [dist.P2POp(dist.isend, mine(), after), dist.P2POp(dist.irecv, one := mine(), before)]
):
    work.wait()
expect([one], [before])
sending = dist.isend(mine(), after, tag=7)
assert dist.recv(mine(), tag=7) == before
sending.wait()

# A call that is refused takes no place in the sequence.
if rank == 0:
    try:
        dist.all_gather([torch.empty(1)], mine())
    except (RuntimeError, ValueError):
        pass
dist.barrier()
dist.destroy_process_group()
