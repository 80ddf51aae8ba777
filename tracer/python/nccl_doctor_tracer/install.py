"""Installs the hooks that a rank needs, once, when it first joins a job."""

import functools
import os

from . import ddp, dynamo, exits, handled, native, phases, steps, threads


@functools.cache
def install_hooks() -> str:
    """Returns the name of the tracer in use."""
    if os.environ.get("NCCL_DOCTOR_TRACER") != "portable" and native.register_kernels():
        tracer = "native"
    else:
        from . import portable

        portable.register_kernels()
        tracer = "portable"
    phases.watch_phases()
    ddp.watch_ddp()
    steps.count_steps()
    exits.record_immediate_exits()
    threads.watch_threads()
    handled.record_dead_threads()
    dynamo.hide_from_compiler()
    return tracer
