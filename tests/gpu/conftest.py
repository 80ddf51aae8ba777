import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import Doctor
from one_gpu import VARIABLES


@pytest.fixture
def doctor(tmp_path, request):
    """Keeps each check's output, dump and callbacks among the results."""
    # A ring on a disk cannot be pinned.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shm, Doctor(tmp_path) as one:
        one.shm = Path(shm)
        one.env |= VARIABLES | {"NCCL_DOCTOR_SHM": shm}
        yield one
    kept = Path(os.environ["DOCTOR_RESULTS"], "checks", request.node.name)
    shutil.copytree(tmp_path, kept, ignore=shutil.ignore_patterns("shm", "output", "*.safetensors"))
