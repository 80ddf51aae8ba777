"""Names the module that each of FSDP2's gathers and reductions is for."""

import functools
import sys
from types import ModuleType
from typing import Any

from torch.compiler import is_compiling

from . import phases, subjects
from .harmless import excuse
from .modules import plain_name


def _mark_at_root(owner: type, name: str, mark: phases.Hook, *, in_forward: bool) -> None:
    """Every module comes through `owner.name`, so this makes fewer calls than `phases.watch`."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def marked(state: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            root = state._state_ctx.iter_forward_root
            if (root is state or (root is None and not in_forward)) and not is_compiling():
                mark()
        except Exception as error:
            excuse(mark, error)
        return original(state, *args, **kwargs)

    setattr(owner, name, marked)


def patch(fsdp_state: ModuleType) -> None:
    """These are all called from inside FSDP2's hooks, which torch.compile leaves alone."""
    group = sys.modules[f"{fsdp_state.__package__}._fsdp_param_group"].FSDPParamGroup

    def learn_name(one: Any, *_: object) -> None:
        subjects.name(one, plain_name(one._module_fqn or ""))
        subjects.watch(group, "unshard", 0)
        subjects.watch(group, "post_backward", 0)

    phases.watch(group, "lazy_init", after=learn_name)
    state = fsdp_state.FSDPState
    # An exception leaves the root in its forward, and newer releases then pass over _root_pre_forward.
    if hasattr(state, "_cast_forward_inputs"):
        _mark_at_root(state, "_cast_forward_inputs", phases.begin_forward, in_forward=True)
    else:
        _mark_at_root(state, "_root_pre_forward", phases.begin_forward, in_forward=False)
    _mark_at_root(state, "_register_pre_backward_hook", phases.end, in_forward=True)
