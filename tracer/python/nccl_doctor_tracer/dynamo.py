"""Keeps torch.compile from compiling the tracer.

Under torch.compile, Dynamo is offered every Python frame that starts, ours included.
"""

import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType

_CACHED = type(functools.cache(id))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _code_of(scope: object) -> Iterator[CodeType]:
    for value in list(vars(scope).values()):
        if not (inspect.isfunction(value) or inspect.isclass(value) or isinstance(value, _CACHED)):
            continue
        if (value.__module__ or "").startswith(f"{__package__}."):
            yield from _code_of(value) if inspect.isclass(value) else _nested(inspect.unwrap(value).__code__)


def patch(eval_frame: ModuleType) -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            for code in _code_of(module):
                eval_frame.skip_code(code)


def hide_from_compiler() -> None:
    """For our modules that were imported after Dynamo."""
    eval_frame = sys.modules.get("torch._dynamo.eval_frame")
    if eval_frame is not None and hasattr(eval_frame, "skip_code"):  # it may be half imported
        patch(eval_frame)
