"""Small trainings that never block. The argument names one; some are sound, and some only seem so."""

import gc
import pickle
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 3))
torch.manual_seed(1 + rank)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.05)


def loss_of(model):
    return model(torch.randn(4, 8)).pow(2).mean()


def train(model, optimizer, before_step=None, after_step=None, steps=48):
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        if before_step:
            before_step(step)
        optimizer.step()
        if after_step:
            after_step(step)


def bypasses_ddp():
    model = DDP(net)
    train(model.module, sgd(model.parameters()))


def never_syncs():
    model = DDP(net)
    with model.no_sync():
        train(model, sgd(model.parameters()))


def clips_on_one_rank():
    train(DDP(net), sgd(net.parameters()), lambda step: step >= 5 and clip_on_rank_1(step))


def clip_on_rank_1(_):
    if rank == 1:
        net[2].weight.grad.clamp_(-1e-3, 1e-3)


def drifts_after_many_optimizers():
    model = DDP(net)
    for epoch in range(25):
        train(model, sgd(net.parameters()), clip_on_rank_1 if epoch >= 16 else None, steps=4)


def drifts_with_a_new_optimizer_at_each_step():
    model, kept = DDP(net), []
    for step in range(12):
        kept.append(sgd(net.parameters()))
        train(model, kept[-1], clip_on_rank_1 if step >= 5 else None, steps=1)


def drifts_before_another_optimizer():
    model = DDP(net)
    train(model, sgd(net.parameters()), lambda step: step >= 5 and clip_on_rank_1(step), steps=10)
    train(model, sgd(net.parameters()), steps=10)


def differs_when_a_late_optimizer_begins():
    model = DDP(net)
    train(model, sgd(net[0].parameters()), steps=10)
    net[2].weight.data += rank == 1
    train(model, sgd(net[2].parameters()), steps=10)


def unfreeze_at_step_10(wrap, add):
    net[0].requires_grad_(False)
    model, optimizer = DDP(net), sgd((net[2] if add else net).parameters())
    train(model, optimizer, steps=10)
    net[0].requires_grad_(True)
    if add:
        optimizer.add_param_group({"params": net[0].parameters()})
    if wrap:
        del model
        model = DDP(net)
    train(model, optimizer)


def unfreezes_a_layer():
    unfreeze_at_step_10(wrap=False, add=False)


def adds_a_parameter_group():
    unfreeze_at_step_10(wrap=False, add=True)


def unfreezes_and_wraps_again():
    unfreeze_at_step_10(wrap=True, add=True)


def skips_a_step_on_one_rank():
    model, optimizer = DDP(net), sgd(net.parameters())
    for step in range(24):
        optimizer.zero_grad()
        loss_of(model).backward()
        if (rank, step) != (1, 5):
            optimizer.step()


def search_on_rank_0(optimizer):
    if rank == 0:
        saved = {name: value.clone() for name, value in net.state_dict().items()}
        train(net, optimizer, steps=6)
        net.load_state_dict(saved)


def searches_with_another_optimizer_first():
    model = DDP(net)
    search_on_rank_0(sgd(net.parameters()))
    train(model, sgd(net.parameters()))


def drifts_after_a_search():
    model = DDP(net)
    search_on_rank_0(sgd(net.parameters()))
    train(model, sgd(net.parameters()), lambda step: step >= 5 and clip_on_rank_1(step))


def searches_with_its_one_optimizer():
    model, optimizer = DDP(net), sgd(net.parameters())
    search_on_rank_0(optimizer)
    train(model, optimizer)


def drifts_after_a_search_before_ddp():
    optimizer = sgd(net.parameters())
    search_on_rank_0(optimizer)
    train(DDP(net), optimizer, lambda step: step >= 5 and clip_on_rank_1(step))


def warms_up_before_ddp():
    optimizer = sgd(net.parameters())
    train(net, optimizer, steps=6)
    train(DDP(net), optimizer)


def searches_on_every_rank():
    model, saved = DDP(net), {name: value.clone() for name, value in net.state_dict().items()}
    train(net, sgd(net.parameters()), steps=6)
    net.load_state_dict(saved)
    train(model, sgd(net.parameters()))


def replaces_the_head_and_wraps_again():
    model = DDP(net)
    optimizer = sgd(net.parameters())
    train(model, optimizer, steps=5)
    del model
    gc.collect()
    net[2] = nn.Linear(6, 3)
    train(DDP(net), optimizer)


def stops_learning():
    optimizer = sgd(net.parameters())
    train(DDP(net), optimizer, lambda step: step >= 20 and optimizer.zero_grad())


def forgets_to_reduce_one():
    def reduce(_):
        for parameter in (net[0].weight, net[0].bias, net[2].bias):
            dist.all_reduce(parameter.grad)

    train(net, sgd(net.parameters()), reduce)


def leaves_out_a_layer_like_the_others():
    def reduce(_):
        for parameter in model[0].parameters():
            dist.all_reduce(parameter.grad)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    torch.manual_seed(1 + rank)
    train(model, sgd(model.parameters()), reduce)


def zeroes_before_the_step():
    optimizer = sgd(net.parameters())
    train(DDP(net), optimizer, lambda _: optimizer.zero_grad())


def shards_after_building_the_optimizer():
    optimizer = sgd(net.parameters())
    train(fully_shard(net), optimizer)


def replaces_the_head():
    optimizer = sgd(net.parameters())
    net[2] = nn.Linear(6, 5)
    train(DDP(net), optimizer)


def replaces_the_head_later():
    optimizer = sgd(net.parameters())
    train(net, optimizer, steps=5)
    net[2] = nn.Linear(6, 5)
    train(DDP(net), optimizer)


def train_a_gan(made_by, before_step=None):
    generator, critic = DDP(nn.Sequential(nn.Linear(8, 8))), DDP(net)
    generators_optimizer = sgd(generator.parameters())

    def train_generator(step):
        generators_optimizer.zero_grad()
        loss_of(lambda noise: critic(made_by(generator, noise))).backward()
        if before_step:
            before_step(step, generator)
        generators_optimizer.step()

    train(critic, sgd(critic.parameters()), after_step=train_generator)


def detaches_the_generator():
    train_a_gan(lambda generator, noise: generator.module(noise).detach())


def drifts_in_the_generator():
    def nudge(step, generator):
        generator.module[0].weight.grad += step >= 5 and rank == 1

    train_a_gan(lambda generator, noise: generator(noise), nudge)


def loads_slowly():
    def collate(rows):
        time.sleep(0.25 if rank == 1 else 0)
        return torch.stack(rows)

    model, optimizer = DDP(net), sgd(net.parameters())
    for batch in DataLoader(torch.randn(24, 8), collate_fn=collate):
        model(batch).sum().backward()
        optimizer.step()


def freezes_a_layer():
    net[0].requires_grad_(False)
    train(DDP(net), sgd(net.parameters()))


def has_an_unused_head():
    net[0].pooler = nn.Linear(2, 2)
    train(DDP(net, find_unused_parameters=True), sgd(net.parameters()))


def uses_lora():
    from peft import LoraConfig, get_peft_model

    model = DDP(get_peft_model(net, LoraConfig(r=2, target_modules=["0"])))
    train(model, sgd(model.parameters()))


def is_a_pipeline_of_equal_stages():
    torch.manual_seed(0)
    stage = nn.Linear(3, 3)
    optimizer = sgd(stage.parameters())
    for _ in range(48):
        x, gradient = torch.randn(1, 3), torch.ones(1, 3)
        if rank == 1:
            dist.recv(x, 0)
        out = stage(x.requires_grad_())
        if rank == 0:
            dist.send(out.detach(), 1)
            dist.recv(gradient, 1)
        out.backward(gradient)
        if rank == 1:
            dist.send(x.grad, 0)
        optimizer.step()
        optimizer.zero_grad()


def averages_periodically():
    model, averager = DDP(net), PeriodicModelAverager(period=7)
    with model.no_sync():
        train(
            model, sgd(net.parameters()), after_step=lambda _: averager.average_parameters(net.parameters())
        )


def averages_by_hand():
    def average(step):
        for parameter in net.parameters() if step % 21 == 20 else ():
            dist.all_reduce(parameter.data)
            parameter.data /= world

    train(net, sgd(net.parameters()), after_step=average)
    torch.utils.swap_tensors(
        net[0].bias, nn.Parameter(torch.zeros(6))
    )  # it refuses a tensor that others refer to


def splits_a_layer_by_hand(group=None, before_step=None):
    """Tensor parallelism, whose shards begin alike."""

    def summed(tensor):
        tensor = tensor.detach().clone()
        dist.all_reduce(tensor, group=group)
        return tensor

    def model(batch):
        shared = whole(batch)
        shared.register_hook(summed)
        part = net[2](net[0](shared + rank).tanh()).repeat(1, 3)[:, :8]
        return part - part.detach() + summed(part)

    torch.manual_seed(0)
    whole = nn.Linear(8, 8)
    torch.manual_seed(0 if group is None else rank // group.size())
    parameters = [*whole.parameters(), *net.parameters()]
    train(model, sgd(parameters), before_step and (lambda _: before_step(parameters)))


def splits_and_replicates_by_hand(first_averaged=0):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))

    def average(parameters):
        for parameter in parameters[first_averaged:]:
            dist.all_reduce(parameter.grad, group=mesh.get_group("copies"))

    splits_a_layer_by_hand(mesh.get_group("shards"), average)


def splits_and_leaves_one_out():
    splits_and_replicates_by_hand(first_averaged=1)


def shards_the_optimizer():
    train(DDP(net), ZeroRedundancyOptimizer(net.parameters(), torch.optim.Adam, lr=0.01))


def shards_and_replicates():
    fully_shard(net, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards")))
    train(net, sgd(net.parameters()))


def starts_a_second_optimizer_late():
    critic = DDP(nn.Linear(8, 1))
    optimizer = sgd(critic.parameters())

    def train_critic(step):
        if step >= 30:
            loss_of(critic).backward()
        optimizer.step()

    train(DDP(net), sgd(net.parameters()), after_step=train_critic)


def gives_a_new_head_its_own_optimizer():
    optimizer = sgd(net.parameters())
    train(DDP(net), optimizer, steps=5)
    net[2] = nn.Linear(6, 5)
    second = sgd(net[2].parameters())
    train(DDP(net), optimizer, after_step=lambda _: (second.step(), net[2].zero_grad()))


def adds_a_new_head_beside_another_optimizer():
    of_head, of_body = sgd(net[2].parameters()), sgd(net[0].parameters())

    def step_body(_):
        of_body.step()
        of_body.zero_grad()

    train(DDP(net), of_head, after_step=step_body, steps=5)
    net[2] = nn.Linear(6, 5)
    of_head.add_param_group({"params": net[2].parameters()})
    train(DDP(net), of_head, after_step=step_body)


def prunes_a_layer():
    optimizer = sgd(net.parameters())
    train(DDP(net), optimizer, steps=5)
    del net[2]
    train(DDP(net), optimizer)


def steps_a_dummy_optimizer():
    dummy = sgd([torch.zeros(1, requires_grad=True)])
    train(DDP(net), sgd(net.parameters()), after_step=lambda _: dummy.step())


def trains_one_model_after_another():
    for _ in range(3):
        model = DDP(nn.Linear(8, 3))
        train(model, sgd(model.parameters()), steps=5)


def tries_a_step_on_one_rank():
    model, optimizer = DDP(net), sgd(net.parameters())
    train(model, optimizer, steps=2)
    if rank == 0:
        saved = {name: value.clone() for name, value in net.state_dict().items()}
        with model.no_sync():
            train(net, sgd(net.parameters()), steps=4)
        net.load_state_dict(saved)
    train(model, optimizer, steps=10)


def steps_with_a_closure():
    model, optimizer = DDP(net), sgd(net.parameters())
    for _ in range(48):
        optimizer.step(lambda: loss_of(model).backward())
        optimizer.zero_grad()


def accumulates_and_is_pickled():
    model, optimizer = DDP(net), sgd(net.parameters())
    for _ in range(48):
        with model.no_sync():
            loss_of(model).backward()
        loss_of(model).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert b"nccl_doctor" not in pickle.dumps((model, optimizer))


globals()[sys.argv[1]]()
dist.barrier()
dist.destroy_process_group()
