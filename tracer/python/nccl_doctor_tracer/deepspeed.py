"""Counts DeepSpeed's steps, and names the module that each of ZeRO-3's gathers and reductions is for."""

import functools
import itertools
import sys
from types import ModuleType
from typing import Any

from . import phases, steps, subjects
from .modules import plain_name
from .remarks import remark

MAX_DEPARTURES = 256

_departures = itertools.count()
_owners: dict[int, str] = {}  # by a parameter's ds_id, which is unique in the process


def _note_departure(coordinator: object) -> None:
    """ZeRO-3 has come to a module that was not next in the order that it prefetches by."""
    order = getattr(coordinator, "_PartitionedParameterCoordinator__submodule_order", ())
    place = getattr(coordinator, "_PartitionedParameterCoordinator__step_id", len(order))
    module = sys._getframe(2).f_locals.get("sub_module")  # in trace_prologue
    if module is None or place >= len(order):
        return
    # The order has each module of the forward, and then each again for the backward.
    ids = [id(one) for one in order]
    if id(module) not in ids:
        topic = "module_added"
    elif ids.index(id(module)) > place and ids.index(ids[place]) == place:
        topic, module = "module_skipped", order[place]
    elif ids.index(id(module)) < place and phases.is_in("forward"):
        topic = "module_repeated"
    else:
        return
    if (name := subjects.name_of(module)) and next(_departures) < MAX_DEPARTURES:
        remark(topic, name)


def _first_in_bucket(optimizer: object, dtype: object = None, *_: object) -> str:
    # Older releases have one bucket for all dtypes.
    bucket = getattr(optimizer, "ipg_buckets", {}).get(dtype)
    parameters = getattr(bucket, "params", None) or getattr(optimizer, "params_in_ipg_bucket", ())
    return _owners.get(min((getattr(one, "ds_id", -1) for one in parameters), default=-1), "")


@functools.cache
def _patch_stage3(optimizer: type) -> None:
    phases.label_module(optimizer, f"_{optimizer.__name__}__reduce_and_partition_ipg_grads", _first_in_bucket)


def _find(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"deepspeed.runtime.zero.{module}"), name, None)


def _coordinator() -> Any:
    return _find("partitioned_param_coordinator", "PartitionedParameterCoordinator")


def _created(engine: object, *_: object) -> None:
    if (model := vars(engine).get("module")) is None:
        return
    modules = list(model.named_modules())
    for name, module in modules:
        subjects.name(module, plain_name(name))
    # A prefetch, too, is put down to the module that is about to run. A rank that skips a module has already
    # prefetched it, so only this name shows what was skipped.
    subjects.watch(_coordinator(), "fetch_sub_module", 1)
    for _name, module in reversed(modules):  # a tied parameter keeps its first owner
        for parameter in module.parameters(recurse=False):
            if hasattr(parameter, "ds_id"):
                leaf = getattr(parameter, "ds_z3_leaf_module", module)
                _owners[parameter.ds_id] = subjects.name_of(leaf)
    if optimizer := _find("stage3", "DeepSpeedZeroOptimizer_Stage3"):  # an engine imports it if it needs it
        _patch_stage3(optimizer)


def patch(engine_module: ModuleType) -> None:
    engine = getattr(engine_module, "DeepSpeedEngine", None)
    if engine is None:
        return
    phases.watch(engine, "__init__", after=_created)
    phases.watch(engine, "forward", before=phases.begin_forward, after=phases.end)
    phases.watch_backward(engine, "backward")  # it reduces its last bucket once autograd has returned
    # Unlike step(), this runs only at the end of an accumulation, and the pipeline engine calls it too.
    steps.count_as_one_step(engine, "_take_model_step")
    phases.watch(_coordinator(), "_invalidate_trace", before=_note_departure)
