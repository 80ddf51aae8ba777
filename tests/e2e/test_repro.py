"""`repro` on Flight Recorder dumps and on every operation. test_catalogue.py has it shrink the catalogue."""

import ast
import pickle
import subprocess
import sys

import pytest
from flight_dumps import job, save
from harness import PATIENCE, ROOT, assert_finding, forked, torchrun
from reproducers import assert_reproducer_shows, write_reproducer


def shrink_and_run(doctor, ranks):
    folder = save(doctor.folder / "flight", ranks)
    return assert_reproducer_shows(doctor, folder, doctor.analyze(folder)["findings"][0])


def test_a_mismatch_among_many_ranks_and_gigabytes_fits_a_laptop(doctor):
    ranks = job(64)
    for rank in ranks:
        rank.issue(size=2**31 + (rank is ranks[37]))
    assert shrink_and_run(doctor, ranks)["RANKS"] == 2


def test_a_deadlock_in_flight_recorder_dumps(doctor):
    ranks = job(2, [[0, 1]])
    for rank, order in zip(ranks, ["01", "10"], strict=True):
        rank.issue(group=order[0])
    shrink_and_run(doctor, ranks)


def test_an_absent_rank_in_flight_recorder_dumps(doctor):
    ranks = job(8)
    for rank in ranks[:5] + ranks[6:]:
        rank.issue()
    assert shrink_and_run(doctor, ranks)["RECORDED"][1].startswith("was rank 5")


def test_names_from_a_dump_stay_data(doctor):
    name = '"""\'\\\nopen("injected", "w")\r\x1b[2J\u2028{rank}#'
    ranks = job()
    for rank in ranks:
        rank.issue(size=32 if rank is ranks[2] else 16)
    folder = save(doctor.folder / "flight", ranks)
    for file in folder.iterdir():
        dump = pickle.loads(file.read_bytes())
        for frame in (frame for entry in dump["entries"] for frame in entry["frames"]):
            frame["filename"] = frame["filename"].replace("train.py", name)
        file.write_bytes(pickle.dumps(dump, 2))
    script, constants = write_reproducer(doctor, folder)
    assert name in constants["RECORDED"][1]
    assert script.read_text().replace("\n", "").isprintable()
    assert "open" not in {
        node.id for node in ast.walk(ast.parse(script.read_text())) if isinstance(node, ast.Name)
    }


def test_the_script_stands_alone_and_runs_under_torchrun(doctor):
    ranks = job()
    for rank in ranks:
        rank.issue(size=32 if rank is ranks[2] else 16)
    script, _ = write_reproducer(doctor, save(doctor.folder / "flight", ranks))
    alone = subprocess.run([sys.executable, script], env=doctor.env, capture_output=True, timeout=PATIENCE)
    assert alone.returncode == 1
    assert b"gloo" in alone.stderr
    doctor.run(torchrun(2, script), "--on-hang=abort")
    assert doctor.report()["findings"][0]["culprit_ranks"] == [1]


CALLS = {
    "splits": "dist.all_to_all_single(zeros(3), zeros(3 + odd), [1, 1, 1], [1 + odd, 1, 1])",
    "roots": "dist.broadcast(zeros(4), src=2 if odd else 1)",
    "reduce_scatter": "dist.reduce_scatter_tensor(zeros(2 + odd), zeros(6 + 3 * odd))",
    "gather": "dist.gather(zeros(2 + odd), [zeros(2)] * 3 if rank == 1 else None, dst=1)",
    "message": "rank == 2 and dist.send(zeros(4 + odd), 0, tag=5);"
    "rank == 0 and dist.recv(zeros(4), 2, tag=5)",
}


@pytest.mark.parametrize("call", CALLS)
def test_operations_that_the_catalogue_lacks(doctor, call):
    (doctor.folder / "job.py").write_text(
        "import torch.distributed as dist\nfrom torch import zeros\n"
        "dist.init_process_group('gloo')\nrank = dist.get_rank()\n"
        f"for turn in range(6):\n    odd = rank == 2 and turn == 4\n    {CALLS[call]}\n"
    )
    doctor.run(forked(3, "job.py"), "--on-hang=abort")
    assert_finding(doctor.report(), kind="collective_mismatch", culprit_ranks=[2])
    assert_reproducer_shows(doctor, doctor.out, doctor.report()["findings"][0])


def test_nothing_is_written_without_a_fault_or_over_a_users_file(doctor):
    for dumps, message in [
        (save(doctor.folder / "well", job()), "no fault"),
        (ROOT / "tests/dumps/with-fingerprints", "no script"),
    ]:
        done = doctor.cli("repro", dumps)
        assert done.returncode == 2
        assert message in done.stderr
    mine = doctor.folder / "repro.py"
    assert not mine.exists()
    mine.write_text("mine")
    assert doctor.cli("repro", ROOT / "tests/dumps/with-launch").returncode == 2
    assert mine.read_text() == "mine"
    assert "def main" in doctor.cli("repro", "--out=-", ROOT / "tests/dumps/with-launch").stdout
