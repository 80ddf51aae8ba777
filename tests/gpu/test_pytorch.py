"""The catalogue and the trainer on NCCL.

NCCL may hang where Gloo crashes, and its hosts run ahead, so the kind of a finding may differ from the
catalogue's. The culprit may not.
"""

import json
import signal
from pathlib import Path

import pytest
from harness import CATALOGUE, DOCTOR, open_findings, torchrun

ON_NCCL = Path(__file__).with_name("on_nccl.py")
INDEX = json.loads((CATALOGUE / "index.json").read_text())
ONLY_ON_THE_CPU = (
    "dataloader_stuck",  # a DataLoader's workers cannot have the GPU as their default device
    "iterable_shards_uneven",
    "healthy_async_opposite_order",  # NCCL does not allow it
    "healthy_hf_trainer",  # it chooses its own device
)
NAMES = [name for name in INDEX if name not in ONLY_ON_THE_CPU]


def expect_culprits(doctor, culprits):
    def is_named(report):
        return any(finding["culprit_ranks"] == culprits for finding in open_findings(report))

    if any(map(is_named, doctor.reports())):
        doctor.process.send_signal(signal.SIGTERM)
    doctor.wait()
    assert open_findings(doctor.analyze())[0]["culprit_ranks"] == culprits


@pytest.mark.parametrize("name", NAMES)
def test_catalogue(doctor, name):
    case = INDEX[name]
    doctor.start(torchrun(case["ranks"], ON_NCCL, CATALOGUE / f"{name}.py"))
    if "kind" not in case:
        assert doctor.wait() == 0
        doctor.assert_healthy()
    elif case.get("culprit_ranks"):
        expect_culprits(doctor, case["culprit_ranks"])
    else:
        doctor.wait()
        assert open_findings(doctor.analyze())[0]["kind"] == case["kind"]


def train(doctor, *flags):
    script = 'NCCL_HOSTID=doctor-$RANK exec "$@"'
    trainer = DOCTOR.with_name("nccl-doctor-train")
    doctor.start(torchrun(4, "--no-python", "sh", "-c", script, "sh", trainer, "--output_dir=output", *flags))


@pytest.mark.parametrize("strategy", ["ddp", "zero3"])
def test_the_trainer_is_healthy(doctor, strategy):
    train(doctor, f"--strategy={strategy}", "--max_steps=10")
    assert doctor.wait() == 0
    doctor.assert_healthy()
    assert all(rank["nccl"] for rank in doctor.report()["ranks"])


def test_the_trainers_uneven_batches_are_found(doctor):
    train(doctor, "--bug=uneven-batches")
    expect_culprits(doctor, [3])
