"""Names the module that each of FSDP2's gathers and reductions is for."""

import sys
from types import ModuleType
from typing import Any

from . import phases
from .modules import plain_name


def _name(group: Any, *_: object) -> str:
    return plain_name(group._module_fqn or "")


def _begin_if_root(state: Any, *_: object) -> None:
    if state._state_ctx.iter_forward_root is None:
        phases.begin_forward()


def _end_if_root(state: Any, *_: object) -> None:
    if state._state_ctx.iter_forward_root is state:
        phases.end()


def patch(fsdp_state: ModuleType) -> None:
    """These are all called from inside FSDP2's hooks, which torch.compile leaves alone."""
    group = sys.modules[f"{fsdp_state.__package__}._fsdp_param_group"].FSDPParamGroup
    phases.label_module(group, "unshard", _name)
    phases.label_module(group, "post_backward", _name)
    phases.watch(fsdp_state.FSDPState, "_root_pre_forward", before=_begin_if_root)
    phases.watch(fsdp_state.FSDPState, "_register_pre_backward_hook", after=_end_if_root)
