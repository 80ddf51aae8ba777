"""Runs a script with a short timeout, and saves each rank's Flight Recorder dump in `flight/` when it ends.

Gloo writes none by itself, so this is what a user would add.
"""

import json
import os
import runpy
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json
from torch.nn.modules.module import register_module_forward_pre_hook

TIMEOUT = timedelta(seconds=float(os.environ["TIMEOUT"]))


def dump():
    for form, content in (("pickle", _dump_fr_trace()), ("json", _dump_fr_trace_json())):
        folder = Path("flight", form)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"trace_{os.environ['RANK']}").write_bytes(content)


def destroy_when_recorded(destroy=dist.destroy_process_group):
    """Gloo wakes the caller before it marks an entry as finished, and never does if the group goes first."""
    for _ in range(100):
        if all(entry["retired"] for entry in json.loads(_dump_fr_trace_json()).get("entries", [])):
            break
        time.sleep(0.05)
    destroy()


def dump_when_terminated():
    signal.sigwait([signal.SIGTERM])
    with ending:
        dump()
        os._exit(128 + signal.SIGTERM)


def shorten_timeouts(_module, _inputs):
    """At the first forward, as ranks can be slow to start."""
    hook.remove()
    for group in dist.distributed_c10d._world.pg_map:
        dist.distributed_c10d._set_pg_timeout(TIMEOUT, group)


ending = threading.Lock()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
threading.Thread(target=dump_when_terminated, daemon=True).start()
hook = register_module_forward_pre_hook(shorten_timeouts)
dist.destroy_process_group = destroy_when_recorded
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    with ending:
        dump()
