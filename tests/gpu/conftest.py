import os
import shutil
from pathlib import Path

import pytest
from harness import Doctor
from one_gpu import VARIABLES


@pytest.fixture
def doctor(tmp_path, request):
    """Keeps each check's output, dump and callbacks among the results."""
    with Doctor(tmp_path) as one:
        one.env |= VARIABLES
        yield one
    kept = Path(os.environ["DOCTOR_RESULTS"], "checks", request.node.name)
    shutil.copytree(tmp_path, kept, ignore=shutil.ignore_patterns("shm", "output", "*.safetensors"))
