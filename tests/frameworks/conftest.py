from pathlib import Path

import pytest
from harness import Doctor


@pytest.fixture
def doctor(tmp_path):
    with Doctor(tmp_path) as one:
        one.env |= {
            "CUDA_VISIBLE_DEVICES": "",
            "DS_ACCELERATOR": "cpu",
            "HF_HOME": str(tmp_path / "huggingface"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "MASTER_ADDR": "127.0.0.1",
            "PYTHONPATH": str(
                Path(__file__).parent / "jobs"
            ),  # a forked rank's path lacks its script's folder
        }
        yield one
