"""Names the module that each of FullyShardedDataParallel's gathers and reductions is for."""

import sys
from types import ModuleType
from typing import Any

from . import phases, subjects
from .modules import plain_name


def _learn_names(runtime: object, root: Any, *_: object) -> None:
    """The subject is the handle of each unit's flat parameter."""
    for name, module in root.named_modules():
        if (handle := vars(module).get("_handle")) is not None and hasattr(handle, "flat_param"):
            subjects.name(handle, plain_name(name))
    subjects.watch(getattr(runtime, "FlatParamHandle", None), "unshard", 0)
    subjects.watch(runtime, "_reduce_grad", 1)
    subjects.watch(runtime, "_reduce_grad_no_shard", 1)


def _begin_if_root(unit: object, *_: object) -> None:
    if getattr(unit, "_is_root", False) is not False:  # None until the root's first forward
        phases.begin_forward()


def _end_if_root(unit: object, *_: object) -> None:
    if getattr(unit, "_is_root", False):
        phases.end()


def patch(fsdp: ModuleType) -> None:
    """Leaves forward() itself alone: torch.compile knows from its file that it is not to be compiled."""
    runtime = sys.modules.get(f"{fsdp.__package__}._runtime_utils")
    phases.watch(
        runtime, "_share_state_and_init_handle_attrs", after=lambda *args: _learn_names(runtime, *args)
    )
    if hasattr(fsdp, "_root_pre_forward") and hasattr(fsdp, "_post_forward"):
        phases.watch(fsdp, "_root_pre_forward", before=_begin_if_root)
        phases.watch(fsdp, "_post_forward", after=_end_if_root)
