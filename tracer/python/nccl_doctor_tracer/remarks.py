"""Records what a framework's state shows. docs/dump-format.md lists the topics."""

import sys

from . import ring
from .stacks import intern_stack
from .vocabulary import Entry

MAX_TEXT = 1000


def remark(topic: str, text: str = "") -> None:
    fields = {
        "topic": topic,
        "text": text[:MAX_TEXT],
        "step": ring.steps(),
        "stack": intern_stack(sys._getframe(1)),
    }
    ring.add_entry(Entry.REMARK, fields, dispensable=True)
