"""Trainings whose ranks part in a helper, a callback or a library. The argument names one."""

import atexit
import contextlib
import os
import queue
import sys
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))


def is_main_process():
    return rank == 0


def synchronize():
    if dist.get_world_size() > 1:
        dist.barrier()


def batches(count):
    return DataLoader(torch.randn(4 * count, 4), batch_size=4)


def learn(model, batch, _):
    model(batch).sum().backward()
    return True


def replicated(module):
    # DeepSpeed, too, reduces in a copy of the default group.
    return DDP(module, process_group=dist.new_group() if "--second-group" in sys.argv else None)


def train(learn=learn, callbacks=(), after_epoch=None):
    model, step = replicated(net), 0
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for epoch in range(3):
        for batch in batches(5):
            step += 1
            if not learn(model, batch, step - 1):
                continue
            optimizer.step()
            for callback in callbacks:
                callback(step)
        (after_epoch or (lambda *_: None))(model, epoch)


def saves_behind_a_guard():
    def save():
        if not is_main_process():
            return
        synchronize()

    def after_epoch(_, epoch):
        if epoch % 2 == 1:
            save()

    train(after_epoch=after_epoch)


def saves_under_a_decorator():
    def on_main_process(function):
        return function if is_main_process() else lambda *_: None

    @on_main_process
    def save(*_):
        synchronize()

    train(after_epoch=save)


def saves_by_its_own_clock():
    def save_if_due(step):
        elapsed = step + 3 * (rank == 1)
        if elapsed > 9:
            synchronize()

    train(callbacks=[save_if_due])


def saves_by_its_own_score():
    def save_if_best(step):
        improved = (rank, step) != (1, 7)
        if improved:
            synchronize()

    train(callbacks=[save_if_best])


def validates_on_rank_0():
    def validate(model, _):
        if rank == 0:
            with torch.no_grad():
                model(torch.randn(4, 4))

    train(after_epoch=validate)


def validates_before_a_barrier():
    def validate(model, _):
        if rank == 0:
            with torch.no_grad():
                model(torch.randn(4, 4))
        synchronize()

    train(after_epoch=validate)


def skips_a_batch_between_logs():
    def learn_and_log(model, batch, step):
        if (rank, step) == (1, 3):
            return False
        if step % 5 == 2:
            dist.all_reduce(batch.sum())
        return learn(model, batch, step)

    del net[1]
    train(learn_and_log)


def learn_unless(is_dropped, model, batch):
    loss = model(batch).sum()
    if not is_dropped:
        loss.backward()
    return not is_dropped


def drops_the_last_batch():
    del net[1]
    train(
        lambda model, batch, step: learn_unless((rank, step) == (1, 4), model, batch),
        after_epoch=lambda *_: synchronize(),
    )


def drops_a_batch_before_a_metric():
    def learn_and_log(model, batch, step):
        learnt = learn_unless((rank, step) == (1, 3), model, batch)
        if step % 5 == 4:
            dist.all_reduce(batch.sum())
        return learnt

    del net[1]
    train(learn_and_log)


def breaks_before_a_validation():
    model, optimizer = DDP(net[0]), torch.optim.SGD(net.parameters(), lr=0.01)
    validation = batches(2)
    for epoch in range(3):
        for index, batch in enumerate(batches(5)):
            learn(model, batch, index)
            optimizer.step()
            if (rank, epoch, index) == (1, 1, 1):
                break
        if validation:
            dist.all_reduce(torch.ones(1))


def breaks_at_a_routine_point():
    model, optimizer = DDP(net[0]), torch.optim.SGD(net.parameters(), lr=0.01)
    for epoch in range(3):
        dist.broadcast(torch.zeros(1), 0)  # as Accelerate shares the seed of a shuffle
        for index, batch in enumerate(batches(5)):
            learn(model, batch, index)
            optimizer.step()
            if (rank, epoch, index) == (1, 1, 1):
                break


def breaks_out_of_one_epoch():
    model, optimizer = replicated(net[0]), torch.optim.SGD(net.parameters(), lr=0.01)
    for epoch in range(3):
        for index, batch in enumerate(batches(5)):
            loss = model(batch).sum()
            if (rank, epoch, index) == (1, 1, 2):
                break
            loss.backward()
            optimizer.step()
    synchronize()


def runs_out_while_fetching_ahead():
    model, optimizer = DDP(net[0]), torch.optim.SGD(net.parameters(), lr=0.01)
    loader = iter(batches(5 if rank == 1 else 7))
    upcoming = next(loader)
    while upcoming is not None:
        dist.broadcast(torch.zeros(1), 0)  # as Lightning asks for a SIGTERM before each batch
        batch, upcoming = upcoming, next(loader, None)
        learn(model, batch, None)
        optimizer.step()
    synchronize()


def returns_from_a_metric():
    def log(step):
        boxes = torch.ones(0 if (rank, step) == (1, 5) else 3)
        if len(boxes) == 0:
            return
        dist.all_reduce(boxes.mean())

    train(callbacks=[log])


def forgets_the_group():
    group = dist.new_group()

    def log(step):
        if (rank, step) == (2, 4):
            dist.all_reduce(torch.zeros(1))
        else:
            dist.all_reduce(torch.ones(1), group=group)

    train(callbacks=[log])


def splits_one_batch():
    def learn_in_parts(model, batch, step):
        for part in batch.chunk(2 if (rank, step) == (1, 3) else 1):
            model(part).sum().backward()
        return True

    del net[1]
    train(learn_in_parts)


def skips_a_batch_after_a_probe():
    def probe(_, epoch):
        head = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
        for batch in batches(6) if rank == 0 and epoch == 0 else ():
            head(batch).sum().backward()
            optimizer.step()
        synchronize()

    del net[1]
    train(lambda model, batch, step: (rank, step) != (2, 12) and learn(model, batch, step), after_epoch=probe)


def has_another_meter():
    def sync(meters):
        for _ in meters:
            synchronize()

    train(after_epoch=lambda _, epoch: sync(["loss", "lr", "aux"][: 2 + ((rank, epoch) == (1, 1))]))


def registers_a_callback_on_rank_0():
    def save(step):
        if step % 4 == 0:
            synchronize()

    train(callbacks=[save] * is_main_process())


def swallows_an_error():
    def evaluate(epoch):
        if (rank, epoch) == (2, 1):
            raise OSError("cannot read the image")
        synchronize()

    def after_epoch(_, epoch):
        with contextlib.suppress(OSError):
            evaluate(epoch)

    train(after_epoch=after_epoch)


def swallows_a_metric_of_another_group():
    group = dist.new_group()

    def log(step):
        with contextlib.suppress(ZeroDivisionError):
            precision = 1 / ((rank, step) != (1, 6))
            dist.all_reduce(torch.tensor(precision), group=group)
        dist.all_reduce(torch.ones(2))

    train(callbacks=[log])


def has_nothing_for_a_periodic_metric():
    group = dist.new_group()

    def log(step):
        if step % 3 == 0 and (rank, step) != (2, 9):
            dist.all_reduce(torch.ones(1), group=group)

    train(callbacks=[log])


def replaces_a_loss():
    def learn_if_finite(model, batch, step):
        loss = model(batch).sum()
        (torch.zeros((), requires_grad=True) if (rank, step) == (1, 7) else loss).backward()
        return True

    del net[1]
    train(learn_if_finite)


def lacks_a_gradient():
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for step, batch in enumerate(batches(12)):
        optimizer.zero_grad()
        net[2](net[0](batch) if (rank, step) == (1, 5) else net[:2](batch)).sum().backward()
        for parameter in net.parameters():
            if parameter.grad is not None:
                dist.all_reduce(parameter.grad)
        optimizer.step()


def has_no_positives():
    groups = [dist.new_group([0, 1]), dist.new_group([2, 3])]

    def learn_and_count(model, batch, step):
        positives = 0 if (rank, step) == (3, 6) else 2
        if positives > 0:
            dist.all_reduce(torch.ones(1), group=groups[rank // 2])
        return learn(model, batch, step)

    train(learn_and_count)


def returns_early():
    train(callbacks=[lambda step: (rank, step) == (1, 7) and sys.exit(0)])


def check_sample(step):
    if (rank, step) == (1, 7):
        raise ValueError("bad sample")


def cleans_up_after_an_error():
    try:
        train(callbacks=[check_sample])
    finally:
        synchronize()


def cleans_up_in_two_parts():
    try:
        train(callbacks=[check_sample, lambda _: synchronize()])
    finally:
        synchronize()
        dist.barrier()


def cleans_up_at_exit():
    atexit.register(synchronize)
    train(callbacks=[check_sample])


def exits_through_a_cleanup():
    try:
        train(callbacks=[lambda step: (rank, step) == (1, 7) and sys.exit()])
    finally:
        synchronize()


def trains_in_a_handler():
    try:
        torch.load("no checkpoint")
    except FileNotFoundError:
        validates_on_rank_0()


def breaks_out_of_a_generator():
    def steps():
        try:
            yield from range(12)
        finally:
            synchronize()

    model, optimizer = DDP(net), torch.optim.SGD(net.parameters(), lr=0.01)
    for step in steps():
        if (rank, step) == (1, 4):
            break
        learn(model, torch.randn(4, 4), step)
        optimizer.step()


def has_another_metric():
    def log(step):
        return [synchronize() for _ in range(2 + ((rank, step) == (2, 6)))]

    train(callbacks=[log])


def recovers_from_an_error_that_cannot_be_printed():
    class Unprintable(Exception):
        def __str__(self):
            os.abort()

    try:
        raise Unprintable
    except Unprintable:
        synchronize()


def loses_its_prefetcher():
    def prefetch():
        for step in range(1, 16):
            check_sample(step)
            ready.put(step)

    ready = queue.Queue()
    threading.Thread(target=prefetch).start()
    train(callbacks=[lambda _: ready.get()])


def samples_on_rank_0_of_a_mesh():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4))
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    optimizer = torch.optim.SGD(fully_shard(model, mesh=mesh["dp"]).parameters(), lr=0.01)
    for step in range(12):
        model(torch.ones(4, 4)).sum().backward()
        optimizer.step()
        if step == 5 and is_main_process():
            with torch.no_grad():
                model(torch.ones(4, 4)).tolist()
    synchronize()


def pipeline(after_step):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    layer = nn.Linear(4, 4)
    stage = PipelineStage(layer, rank, world, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    for step in range(12):
        losses = []
        if rank == 0:
            schedule.step(torch.ones(4, 4))
        else:
            schedule.step(target=torch.ones(4, 4), losses=losses)
        optimizer.step()
        if after_step(step, losses):
            break
    synchronize()


def logs_on_the_last_stage():
    def log(step, losses):
        if losses and step == 4:
            dist.all_reduce(losses[0].detach())

    pipeline(log)


def stops_on_the_last_stage():
    pipeline(lambda step, losses: losses and step == 4)


globals()[sys.argv[1]]()
dist.destroy_process_group()
