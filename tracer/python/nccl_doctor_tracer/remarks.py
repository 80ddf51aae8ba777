"""Records what a framework's state shows. docs/dump-format.md lists the topics."""

import sys
from types import TracebackType

from . import ring
from .stacks import intern_stack, intern_traceback
from .vocabulary import Entry

MAX_TEXT = 1000


def remark(topic: str, text: str = "", traceback: TracebackType | None = None) -> None:
    fields = {
        "topic": topic,
        "text": text[:MAX_TEXT],
        "step": ring.steps(),
        "stack": intern_stack(sys._getframe(1)),
    }
    if traceback is not None:
        fields["raised_at"] = intern_traceback(traceback)
    ring.add_entry(Entry.REMARK, fields, dispensable=True)
