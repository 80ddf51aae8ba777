"""Names the module that each of FullyShardedDataParallel's gathers and reductions is for."""

import sys
import weakref
from types import ModuleType
from typing import Any

from . import phases
from .modules import plain_name

# By the handle of each unit's flat parameter.
_names: "weakref.WeakKeyDictionary[object, str]" = weakref.WeakKeyDictionary()


def _learn_names(root: Any, *_: object) -> None:
    for name, module in root.named_modules():
        if (handle := vars(module).get("_handle")) is not None and hasattr(handle, "flat_param"):
            _names[handle] = plain_name(name)


def _gathered(handle: object, *_: object) -> str:
    return _names.get(handle, "")


def _reduced(unit: object, *_: object) -> str:
    handle = getattr(unit, "_handle", None)
    return "" if handle is None else _gathered(handle)


def _begin_if_root(unit: object, *_: object) -> None:
    if getattr(unit, "_is_root", False) is not False:  # None until the root's first forward
        phases.begin_forward()


def _end_if_root(unit: object, *_: object) -> None:
    if getattr(unit, "_is_root", False):
        phases.end()


def patch(fsdp: ModuleType) -> None:
    """Leaves forward() itself alone: torch.compile knows from its file that it is not to be compiled."""
    runtime = sys.modules.get(f"{fsdp.__package__}._runtime_utils")
    phases.watch(runtime, "_share_state_and_init_handle_attrs", after=_learn_names)
    phases.label_module(getattr(runtime, "FlatParamHandle", None), "unshard", _gathered)
    phases.label_module(runtime, "_reduce_grad", _reduced)
    phases.label_module(runtime, "_reduce_grad_no_shard", _reduced)
    if hasattr(fsdp, "_root_pre_forward") and hasattr(fsdp, "_post_forward"):
        phases.watch(fsdp, "_root_pre_forward", before=_begin_if_root)
        phases.watch(fsdp, "_post_forward", after=_end_if_root)
