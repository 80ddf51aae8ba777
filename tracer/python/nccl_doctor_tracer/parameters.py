"""Describes an optimizer's parameters: their names, and which ranks are meant to hold the same values.

Parameters are known by id alone, because a tensor that has a weak reference cannot be swapped.
"""

import sys
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import ddp, modules
from .groups import as_runs

Fields = dict[str, object]


class Home(NamedTuple):
    root: "weakref.ref[torch.nn.Module]"
    name: str


def held_by(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def find_homes(parameters: list[torch.Tensor]) -> dict[int, Home]:
    wanted = set(map(id, parameters))
    homes: dict[int, Home] = {}
    for outermost in modules.roots() if wanted else ():
        # The model may outlive its wrapper.
        root = outermost.module if isinstance(outermost, DistributedDataParallel) else outermost
        for name, parameter in torch.nn.Module.named_parameters(root):
            if id(parameter) in wanted:
                homes.setdefault(id(parameter), Home(weakref.ref(root), modules.plain_name(name)))
    return homes


def is_dtensor(tensor: torch.Tensor) -> bool:
    homes = ("torch.distributed.tensor", "torch.distributed._tensor")  # the second in PyTorch 2.4
    return any(isinstance(tensor, getattr(sys.modules.get(home), "DTensor", ())) for home in homes)


def local_tensors(parameters: list[Any]) -> list[torch.Tensor]:
    plain = torch.nn.Parameter
    return [one if type(one) is plain or not is_dtensor(one) else one._local_tensor for one in parameters]


def _replicas_on_mesh(tensor: Any) -> Fields:
    mesh, placements = tensor.device_mesh, tensor.placements
    place = mesh.get_coordinate()
    if place is None or any(placement.is_partial() for placement in placements):
        return {"declared_by": "local"}
    index = tuple(
        slice(None) if how.is_replicate() else at for how, at in zip(placements, place, strict=True)
    )
    shard = " ".join(str(at) for at in index if isinstance(at, int))
    return {
        "declared_by": "mesh",
        "replicas": as_runs(sorted(mesh.mesh[index].flatten().tolist())),
        "shard": shard,
    }


def _replicas_under_ddp() -> dict[int, Fields]:
    declared: dict[int, Fields] = {}
    for wrapper in ddp.wrappers():
        members = as_runs(sorted(dist.get_process_group_ranks(wrapper.process_group)))
        for name, parameter in wrapper.module.named_parameters():
            fields: Fields = {"declared_by": "ddp", "replicas": members}
            if name in wrapper.parameters_to_ignore:
                fields = {"declared_by": "local"}
            elif parameter.requires_grad and not ddp.reduces(wrapper, parameter):
                fields["unknown_to_ddp"] = 1
            declared[id(parameter)] = fields
    return declared


def _orphans(served: set[int], homes: dict[int, Home]) -> set[int]:
    """Those that have left their model, unless they were only pruned from it."""
    orphans: set[int] = set()
    for reference in {id(home.root()): home.root for home in homes.values()}.values():
        if (root := reference()) is None:
            continue
        present = {id(parameter): parameter for parameter in torch.nn.Module.parameters(root)}
        lacking = present.keys() - served
        if len(lacking) == len(present) or any(present[key].requires_grad for key in lacking):
            orphans |= {key for key, home in homes.items() if home.root() is root and key not in present}
    return orphans


def superseded(homes: dict[int, Home], held: set[int]) -> set[int]:
    """Those whose name has gone to a tensor that has a gradient, and that is not among the `held`."""
    roots = {id(root): root for home in homes.values() if (root := home.root()) is not None}
    neglected = {
        (key, modules.plain_name(name))
        for key, root in roots.items()
        for name, parameter in torch.nn.Module.named_parameters(root)
        if id(parameter) not in held and parameter.is_leaf and parameter.grad is not None
    }
    return {key for key, home in homes.items() if (id(home.root()), home.name) in neglected}


def describe(
    optimizer: Any, chosen: list[torch.Tensor], first_homes: dict[int, Home], served: set[int]
) -> list[Fields]:
    """`first_homes` are from when the optimizer was built. `served` are the ids that count as optimized."""
    held = held_by(optimizer)
    homes = find_homes([one for one in held if id(one) not in first_homes]) | first_homes
    orphans = _orphans(served, first_homes)
    under_ddp = _replicas_under_ddp()
    described = []
    for index, parameter in enumerate(chosen):
        key = id(parameter)
        fields: Fields = {
            "name": homes[key].name if key in homes else f"parameter {index}",
            "orphan": int(key in orphans),
            "frozen": int(not parameter.requires_grad),
        }
        described.append(
            fields | (_replicas_on_mesh(parameter) if is_dtensor(parameter) else under_ddp.get(key, {}))
        )
    return described
