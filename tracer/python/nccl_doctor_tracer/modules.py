"""Knows the job's models, so that a parameter can be given its name."""

import functools
import re
import weakref
from types import ModuleType

from torch.compiler import is_compiling
from torch.nn import Module

ROOT = "the root module"

_WRAPPERS = re.compile(
    r"^(module\.)+|(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\b\.?"
)

_known: "weakref.WeakValueDictionary[int, Module]" = weakref.WeakValueDictionary()


@functools.cache
def plain_name(name: str) -> str:
    """Without what wrappers add to it."""
    return _WRAPPERS.sub("", name).rstrip(".") or ROOT


def note(module: Module, *_: object) -> None:
    if not is_compiling():
        _known[id(module)] = module


def roots() -> list[Module]:
    """The live modules that are no other's child, oldest first."""
    known = [module for reference in _known.valuerefs() if (module := reference()) is not None]
    children = {id(child) for module in known for child in vars(module).get("_modules", {}).values()}
    return [module for module in known if id(module) not in children]


def patch(torch: ModuleType) -> None:
    torch.nn.modules.module.register_module_module_registration_hook(note)
    torch.nn.modules.module.register_module_parameter_registration_hook(note)
