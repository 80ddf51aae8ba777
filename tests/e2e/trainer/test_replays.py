"""`replay` and `sweep` on the trainer, and the tutorial."""

import json
import re
import subprocess

import pytest
from harness import DOCTOR, PATIENCE, ROOT
from training import column, command, write_jsonl

MOE = "--nproc 4 --strategy zero3 --num_experts 8 --bug skip-empty-experts"


def replayed_output(doctor):
    return max((doctor.folder / "outputs").glob("replay-*"), key=lambda folder: folder.stat().st_mtime)


def test_the_moe_hang_recurs_in_twenty_replays_of_twenty(doctor):
    assert doctor.run(command(MOE, "--seed=1", "--output_dir=first"), "--on-hang=abort") in (1, 124)
    recorded = doctor.report()["findings"][0]
    losses = column(doctor.folder / "first")
    assert len(losses) == recorded["step"] > 0
    for _ in range(20):
        result = doctor.replay()
        assert (result["outcome"], result["parting"], result["differences"]) == ("reproduced", None, [])
        assert result["identical"]["losses"] == len(losses)
        assert column(replayed_output(doctor)) == losses
        found = doctor.analyze(doctor.folder / "again")["findings"][0]
        assert [found[key] for key in ("id", "step", "culprit_ranks", "module")] == [
            recorded[key] for key in ("id", "step", "culprit_ranks", "module")
        ]


def test_other_seeds_hang_at_other_steps_and_each_can_be_replayed(doctor):
    done = doctor.cli("sweep", "--json", "--seeds=1..4", "--", *command(MOE, "--seed=9"))
    assert done.returncode == 1
    failed = [run for run in json.loads(done.stdout)["seeds"] if run["verdict"] == "faulty"]
    steps = [run["finding"]["step"] for run in failed]
    assert steps == sorted(steps)
    assert len(set(steps)) > 1
    assert doctor.replay(dumps=failed[0]["evidence"])["outcome"] == "reproduced"


def test_from_checkpoint_starts_just_before_the_fault_and_harms_nothing(doctor):
    flags = "--nproc 3 --save_steps 4 --fault kill --fault_rank 1 --fault_step 11 --output_dir first"
    assert doctor.run(command(flags)) == 1
    before = {path: path.read_bytes() for path in (doctor.folder / "first").rglob("*.*")}
    result = doctor.replay("--from-checkpoint")
    assert (result["outcome"], result["parting"]) == ("reproduced", None)
    assert result["identical"]["losses"] == 3
    assert result["identical"]["operations"] > 0
    assert column(replayed_output(doctor), "step") == [9, 10, 11]
    assert before == {path: path.read_bytes() for path in (doctor.folder / "first").rglob("*.*")}
    # A replay is a recording too.
    assert (
        doctor.replay(dumps=(doctor.folder / "again").rename(doctor.folder / "resumed"))["outcome"]
        == "reproduced"
    )


def test_changed_data_is_reported_as_such(doctor):
    rows = [{"text": f"Sample {number} of the data. " * 8} for number in range(40)]
    write_jsonl(doctor.folder / "data.jsonl", rows)
    assert doctor.run(command("--nproc 2 --dataset_path data.jsonl --shuffle false")) == 0
    assert doctor.replay()["outcome"] == "reproduced"
    rows[20]["text"] = rows[20]["text"].upper()
    write_jsonl(doctor.folder / "data.jsonl", rows)
    result = doctor.replay()
    assert result["outcome"] == "not_reproduced"
    assert {difference["topic"] for difference in result["differences"]} == {"data"}
    assert re.fullmatch(r"the loss is \S+ and was \S+", result["parting"]["text"])
    losses = [
        column(folder) for folder in (min((doctor.folder / "outputs").iterdir()), replayed_output(doctor))
    ]
    first_to_differ = [a == b for a, b in zip(*losses, strict=True)].index(False)
    assert result["parting"]["step"] == first_to_differ > 0


@pytest.mark.parametrize("flag", ["--from-checkpoint", "--break"])
def test_a_healthy_run_has_no_fault_to_hurry_to(doctor, flag):
    assert doctor.run(command("--max_steps 1")) == 0
    done = doctor.cli("replay", "--yes", flag, doctor.out)
    assert done.returncode == 2
    assert f"{flag} needs a fault" in done.stderr


def test_the_tutorial_says_what_happens(doctor):
    """Each command must print the lines below it. Numbers vary by processor, and ... is any text."""
    doctor.env["PATH"] = f"{DOCTOR.parent}:{doctor.env['PATH']}"
    doctor.env["CUDA_VISIBLE_DEVICES"] = ""
    blocks = re.findall(
        r"```console\n\$ ((?:.*\\\n)*.*)\n((?:.*\n)*?)```", (ROOT / "docs/tutorial.md").read_text()
    )
    assert len(blocks) >= 6
    for line, expected in blocks:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
        done = subprocess.run(line, shell=True, env=doctor.env, cwd=doctor.folder, input="y\n\n", **options)
        for shown in filter(str.strip, expected.splitlines()):
            pattern = re.sub(r"\d+", r"\\d+", r"\s+".join(map(re.escape, shown.split()))).replace(
                r"\.\.\.", ".*"
            )
            assert re.search(pattern, done.stdout), f"{line}\ndid not print {shown}\nin {done.stdout}"
