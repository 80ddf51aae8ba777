"""Attaches the tracer to every Python that starts under `nccl-doctor run`, then steps aside.

Any Python that the job happens to run reads this file, so its syntax must suit the oldest.
"""

import os
import sys

try:
    if sys.version_info >= (3, 10) and "NCCL_DOCTOR_RINGS" in os.environ:
        from nccl_doctor_tracer import attach

        attach.start()
        # A DataLoader worker that is not forked from its rank.
        spawned = "--multiprocessing-fork" in sys.orig_argv
        if spawned or any(word.startswith("from multiprocessing.forkserver") for word in sys.orig_argv):
            from nccl_doctor_tracer import responder

            (responder.start if spawned else responder.start_in_forks)()
finally:
    # Run the sitecustomize that this one shadows, if there is one.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this_module = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)
