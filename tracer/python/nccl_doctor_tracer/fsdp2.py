"""Names the module that each of FSDP2's gathers and reductions is for."""

import sys
from types import ModuleType
from typing import Any

from . import phases, subjects
from .modules import plain_name


def _begin_if_root(state: Any, *_: object) -> None:
    if state._state_ctx.iter_forward_root is None:
        phases.begin_forward()


def _end_if_root(state: Any, *_: object) -> None:
    if state._state_ctx.iter_forward_root is state:
        phases.end()


def patch(fsdp_state: ModuleType) -> None:
    """These are all called from inside FSDP2's hooks, which torch.compile leaves alone."""
    group = sys.modules[f"{fsdp_state.__package__}._fsdp_param_group"].FSDPParamGroup

    def learn_name(one: Any, *_: object) -> None:
        subjects.name(one, plain_name(one._module_fqn or ""))
        subjects.watch(group, "unshard", 0)
        subjects.watch(group, "post_backward", 0)

    phases.watch(group, "lazy_init", after=learn_name)
    phases.watch(fsdp_state.FSDPState, "_root_pre_forward", before=_begin_if_root)
    phases.watch(fsdp_state.FSDPState, "_register_pre_backward_hook", after=_end_if_root)
