"""`analyze` on Flight Recorder dumps: Gloo's from real jobs, and NCCL's as flight_dumps.py writes them."""

import gzip
import json
import pickle
import random
import subprocess

import log_lines as say
import pytest
from flight_dumps import VERSIONS, job, save
from harness import CATALOGUE, JOBS, PATIENCE, ROOT, assert_finding, forked


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "flight"


def all_but(ranks, culprit):
    for rank in ranks:
        if rank is not ranks[culprit]:
            rank.issue()
    return ranks


@pytest.mark.parametrize("form", ["pickle", "json"])
@pytest.mark.parametrize("torch", VERSIONS)
def test_every_layout_gives_the_same_answers(doctor, folder, torch, form):
    ranks = all_but(job(), 2)
    for keep in (None, 4):
        report = doctor.analyze(save(folder, ranks, torch=torch, form=form, keep=keep))
        assert_finding(report, kind="missing_rank", culprit_ranks=[2], waiting_ranks=[0, 1, 3], step=None)
    ranks[2].issue(size=32)
    report = doctor.analyze(save(folder, ranks, torch=torch, form=form))
    assert_finding(report, kind="collective_mismatch", certainty="proven", culprit_ranks=[2])
    place = {"file": "/srv/train.py", "line": 31, "function": "step"}
    if form == "pickle":
        assert place.items() <= report["findings"][0]["location"].items()


def test_gloos_nameless_group_gives_the_jobs_size(doctor, folder):
    ranks = all_but(job(3), 1)
    ranks[1].issue("all_gather")
    for file in save(folder, ranks, form="json").iterdir():
        dump = json.loads(file.read_text().replace("nccl:", "gloo:").replace('completed",', 'scheduled",'))
        file.write_text(json.dumps(dump | {"pg_config": {"": dump["pg_config"]["0"]}}))
    assert_finding(doctor.analyze(folder), kind="collective_mismatch", culprit_ranks=[1])


def test_a_dump_of_pending_entries_only_is_read_by_its_counters(doctor, folder):
    assert_finding(doctor.analyze(save(folder, all_but(job(), 1), keep="pending")), culprit_ranks=[1])


def test_a_wait_is_followed_across_groups_whose_local_ids_differ(doctor, folder):
    ranks = job(4, [[0, 1], [2, 3], [0, 2], [1, 3]])
    for rank, group in [(0, "1"), (1, "4"), (2, "2")]:
        ranks[rank].issue(group=group)
    assert_finding(doctor.analyze(save(folder, ranks)), culprit_ranks=[3], waiting_ranks=[0, 1, 2])


def test_groups_in_opposite_order_are_a_deadlock(doctor, folder):
    ranks = job(2, [[0, 1]])
    for rank, order in zip(ranks, ["01", "10"], strict=True):
        rank.issue(group=order[0])
    assert_finding(doctor.analyze(save(folder, ranks)), kind="deadlock", certainty="suspected")


def test_a_receive_names_the_peer_that_has_not_sent(doctor, folder):
    ranks = job(4, [[1, 3]])
    ranks[1].issue("recv 0<-1", group="1")
    assert_finding(doctor.analyze(save(folder, ranks)), culprit_ranks=[3], waiting_ranks=[1])


def test_ranks_in_one_collective_name_nobody_though_its_sizes_differ_legally(doctor, folder):
    ranks = job()
    for number, rank in enumerate(ranks):
        rank.issue("all_to_all", size=4000 + (number == 1))
    assert_finding(doctor.analyze(save(folder, ranks)), kind="transport_stall", culprit_ranks=[])


def test_a_rank_whose_peers_completed_what_it_has_pending_fell_behind(doctor, folder):
    ranks = job()
    for rank in ranks:
        rank.issue(done=rank is not ranks[3], times=2)
        rank.issue()
    assert_finding(doctor.analyze(save(folder, ranks)), culprit_ranks=[3])


@pytest.mark.parametrize(("short", "culprits"), [(2, [2]), (0, [])])
def test_a_host_that_stopped_short_is_named_unless_it_is_the_one_that_logs(doctor, folder, short, culprits):
    ranks = job()
    for rank in ranks:
        rank.issue(times=1 if rank is ranks[short] else 4)
    assert_finding(doctor.analyze(save(folder, ranks)), culprit_ranks=culprits, certainty="suspected")


def test_one_missing_dump_names_its_rank_and_two_name_nobody(doctor, folder):
    ranks = all_but(job(), 1)
    report = doctor.analyze(save(folder, [ranks[0], None, ranks[2], ranks[3]]))
    assert_finding(report, culprit_ranks=[1], certainty="suspected")
    (folder / "nccl_trace_rank_2").unlink()
    report = doctor.analyze(folder)
    assert_finding(report, culprit_ranks=[])
    assert (report["verdict"], report["gaps"]) == ("inconclusive", ["There is no dump of ranks 1-2."])


def test_finished_dumps_are_healthy_only_if_all_are_there(doctor, folder):
    assert doctor.analyze(save(folder, job()))["verdict"] == "healthy"
    (folder / "nccl_trace_rank_3").write_bytes(job()[3].dump()[:-40])
    report = doctor.analyze(folder)
    assert report["verdict"] == "inconclusive"
    assert any("nccl_trace_rank_3: it is truncated" in gap for gap in report["gaps"])


@pytest.mark.parametrize("name", ["_dump_{}", "job77_rank{}_try2.pkl", "{}.pickle.gz", "trace_{:05}"])
def test_neither_the_files_names_nor_their_order_matters(doctor, folder, name):
    files = sorted(save(folder, all_but(job(12), 10), name).iterdir())
    for file in files if name.endswith(".gz") else []:
        file.write_bytes(gzip.compress(file.read_bytes()))
    reports = [doctor.cli("analyze", "--json", *random.Random(i).sample(files, 12)).stdout for i in range(4)]
    assert len(set(reports)) == 1
    assert_finding(json.loads(reports[0]), culprit_ranks=[10])


def test_a_log_explains_the_rank_that_left_no_dump(doctor, folder):
    ranks = all_but(job(), 1)
    save(folder, [ranks[0], None, None, ranks[3]])
    (folder / "slurm.out").write_text(
        say.traceback(1, "KeyError: 'labels'") + say.timeouts([0, 2, 3], sequence=11, size=64)
    )
    report = doctor.analyze(folder)
    assert_finding(report, kind="rank_died", culprit_ranks=[1], waiting_ranks=[0, 2, 3])
    assert "KeyError" in report["findings"][0]["clues"][0]


@pytest.mark.parametrize(
    ("log", "why"),
    [
        (say.timeout(0, sequence=500), "rank 0's dump lacks the collective"),
        (say.timeout(0, sequence=11, op="BROADCAST"), "rank 0's dump lacks the collective"),
        (say.timeout(6, sequence=11), "the dumps' job has no rank 6"),
    ],
    ids=["position", "kind", "size"],
)
def test_a_log_and_another_runs_dumps_are_refused(doctor, folder, log, why):
    (save(folder, all_but(job(), 1)) / "slurm.out").write_text(log)
    done = doctor.cli("analyze", folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"are of different runs, as {why}" in done.stderr


def test_an_end_that_one_recorder_has_yet_to_learn_of_is_no_fault(doctor, folder):
    ranks = job()
    for rank in ranks:
        rank.issue(done=rank is not ranks[2])
    assert_finding(doctor.analyze(save(folder, ranks)), severity="warning", culprit_ranks=[])


def test_beside_our_own_dump_a_log_is_quoted_and_changes_no_verdict(doctor):
    sample = ROOT / "tests/dumps/format-1"
    (doctor.folder / "job.log").write_text(say.timeouts([0, 2]))
    alone = doctor.analyze(sample)["findings"]
    (merged,) = json.loads(doctor.cli("analyze", "--json", sample, "job.log").stdout)["findings"]
    assert [merged | {"clues": []}] == alone
    assert merged["clues"][0].startswith("job.log:1: [rank0]:")


LONG_GROUP = {"ranks": "0, " * 30_000}


class Touch:
    def __reduce__(self):
        return open, ("touched", "w")


def nested(depth):
    return b"\x80\x02}X\x07\0\0\0entries" + b"](" * depth + b"e" * depth + b"s."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[(pickle.dumps({"entries": [Touch()]}, p), "it would import or call code") for p in (2, 5)],
        (nested(100_000), "it is nested too deeply"),
        (b'{"pg_config": ' + b"[" * 100_000, "it is nested too deeply"),
        (pickle.dumps({"pg_config": {"0": {"ranks": "[0, 99999999]"}}}), "it lists too many ranks"),
        (
            pickle.dumps({"pg_config": {str(name): LONG_GROUP for name in range(3000)}}),
            "it refers to the same data too often",
        ),
    ],
    ids=["call", "call in protocol 5", "deep pickle", "deep JSON", "ranks", "references"],
)
def test_a_dump_that_is_not_plain_data_or_is_past_a_limit_is_refused(doctor, content, message):
    (doctor.folder / "trace_0").write_bytes(content)
    done = doctor.cli("analyze", "trace_0")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (doctor.folder / "touched").exists()


def record(doctor, name, *flags, timeout=5):
    """Leaves the job's dumps in flight/, and its output in job.log."""
    ranks = json.loads((CATALOGUE / "index.json").read_text())[name]["ranks"]
    command = forked(ranks, JOBS / "with_flight_recorder.py", CATALOGUE / f"{name}.py", *flags)
    with open(doctor.folder / "job.log", "w") as log:
        env = doctor.env | {"TIMEOUT": str(timeout), "TORCH_FR_BUFFER_SIZE": "2000"}
        subprocess.run(
            command, env=env, cwd=doctor.folder, stdout=log, stderr=log, timeout=PATIENCE, check=False
        )


@pytest.mark.parametrize(
    ("name", "kind", "culprits"),
    [
        ("uneven_batches_barrier", "collective_mismatch", [1]),
        ("entropy_empty_return", "collective_mismatch", [1]),
        ("mesh_transitive_wait", "missing_rank", [3]),
        ("dense_stage_skips_reduce", "deadlock", []),
    ],
)
def test_gloos_real_dumps_name_the_culprit_or_nobody(doctor, name, kind, culprits):
    record(doctor, name)
    for paths in (["flight/pickle"], ["flight/json"], ["flight/pickle", "job.log"]):
        report = json.loads(doctor.cli("analyze", "--json", *paths).stdout)
        assert_finding(report, kind=kind, culprit_ranks=culprits)


def test_the_rank_that_gloo_aborted_is_not_blamed_for_leaving_no_dump(doctor):
    record(doctor, "text_batch_skips_vision")
    assert_finding(doctor.analyze("flight/pickle"), culprit_ranks=[])
    assert_finding(doctor.analyze("job.log"), kind="collective_mismatch", culprit_ranks=[])


def test_gloos_real_dumps_of_a_healthy_job_raise_no_alarm(doctor):
    record(doctor, "healthy_uneven_collectives", timeout=PATIENCE)
    report = doctor.analyze("flight/pickle")
    assert (report["findings"], len(report["ranks"])) == ([], 4)
