import json
import shutil

import pytest
from harness import ROOT, assert_finding

SAMPLES = ROOT / "tests/dumps"
RANK_1_DIVERGED = {"kind": "collective_mismatch", "culprit_ranks": [1], "waiting_ranks": [0, 2], "step": 7}
STOPPED_FROM_OUTSIDE = (
    "W0101 12:00:00.000000 100 torch/distributed/elastic/agent/server/api.py:739] "
    "Received 15 death signal, shutting down workers\n"
)


@pytest.fixture
def dump(tmp_path):
    return shutil.copytree(SAMPLES / "format-1", tmp_path / "copy")


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("format-*")), ids=lambda sample: sample.name)
def test_a_dump_of_every_format_opens_whole(doctor, sample):
    report = doctor.analyze(sample)
    assert_finding(report, **RANK_1_DIVERGED)
    assert report["gaps"] == []
    assert [rank["steps"] for rank in report["ranks"]] == [7, 7, 7]
    assert report["findings"][0]["location"]["function"] == "<module>"


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (
            "fingerprints",
            {"kind": "replica_drift", "culprit_ranks": [1], "step": 5, "parameter": "head.weight"},
        ),
        (
            "phases",
            {"kind": "collective_mismatch", "culprit_ranks": [1], "step": 3, "pattern": "dropped_batch"},
        ),
        ("inspection", {"kind": "missing_rank", "culprit_ranks": [1], "pattern": "blocked_on_lock"}),
        ("devices", {"kind": "missing_rank", "culprit_ranks": [2], "pattern": "stuck_gpu"}),
        ("hosts", {"kind": "collective_mismatch", "culprit_ranks": [1], "waiting_ranks": [0, 2]}),
        ("launch", {"kind": "collective_mismatch", "culprit_ranks": [3], "pattern": "uneven_batches"}),
        ("guards", {"culprit_ranks": [0], "step": 10, "pattern": "rank_only_collective"}),
        ("own-steps", {"kind": "replica_drift", "severity": "error", "culprit_ranks": [1], "step": 5}),
    ],
)
def test_so_does_a_dump_with_each_optional_part(doctor, sample, expected):
    assert_finding(doctor.analyze(SAMPLES / f"with-{sample}"), **expected)


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ("handler", "raised `ValueError: bad sample` at parts_ways.py:197, and issued the barrier"),
        ("dead-thread", "it raised `ValueError: bad sample` at parts_ways.py:197"),
        ("unfrozen-layer", "frozen, or not yet in the model, when DDP was built"),
    ],
)
def test_a_stored_dump_keeps_what_explains_its_fault(doctor, sample, words):
    (finding,) = doctor.analyze(SAMPLES / f"with-{sample}")["findings"]
    assert words in " ".join([finding["summary"], *finding["clues"]])


def test_a_stored_dump_keeps_the_module_that_the_trainer_was_in(doctor):
    (finding,) = doctor.analyze(SAMPLES / "with-module")["findings"]
    assert "(forward: layers.0.self_attn)" in finding["sides"][0]["doing"]


def test_of_many_runs_the_newest_is_taken_and_named(doctor, dump):
    shutil.copytree(dump, doctor.folder / "dumps/zz-older")
    doctor.out = None
    assert doctor.run(["true"]) == 0
    (newest,) = (doctor.folder / "dumps").glob("2*")
    done = doctor.cli("analyze", "dumps/")
    assert done.returncode == 3
    assert f"found 2 runs; this is the newest, dumps/{newest.name}/" in done.stderr


def test_from_where_jobs_were_started_the_runs_under_dumps_count_too(doctor, dump):
    project = doctor.folder / "project"
    shutil.copytree(dump, project / "dumps/first/host")
    assert_finding(doctor.analyze(project), **RANK_1_DIVERGED)

    (project / "stopped.log").write_text(STOPPED_FROM_OUTSIDE)
    assert doctor.analyze(project / "stopped.log")["verdict"] == "inconclusive"
    assert_finding(doctor.analyze(project), **RANK_1_DIVERGED)
    assert "show no fault, so this reads project/dumps." in doctor.cli("analyze", "project").stderr
    (project / "stopped.log").unlink()

    shutil.copy(ROOT / "tests/logs/unpadded-gather-torch25.log", project)
    assert {rank["tracer"] for rank in doctor.analyze(project)["ranks"]} <= {"log", None}
    assert "recorded runs: nccl-doctor analyze project/dumps" in doctor.cli("analyze", "project").stderr
    assert "Rank 1 diverged" in doctor.cli("top", project).stdout

    shutil.copytree(dump, project / "older")
    assert doctor.cli("run", "--", "true", cwd=project).returncode == 0
    assert "found 3 runs; this is the newest, project/dumps/2" in doctor.cli("analyze", "project").stderr


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "No such file or directory"),
        ("shm", "there is no dump in shm"),
        ("/etc/passwd", "is not part of a dump"),
    ],
)
def test_what_is_no_dump_is_unusable_input(doctor, path, message):
    done = doctor.cli("analyze", path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_dump_whose_files_are_all_empty_is_unusable_input(doctor, dump):
    for file in dump.iterdir():
        file.write_bytes(b"")
    done = doctor.cli("analyze", dump)
    assert done.returncode == 2
    assert "it is empty" in done.stderr


def test_a_dump_that_passed_through_an_editor_and_a_mac_gives_the_same_report(doctor, dump):
    clean = doctor.analyze(dump)
    run_file = dump / "run.json"
    run_file.write_text(json.dumps(json.loads(run_file.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    (dump / "._1.trace").write_bytes(b"\0\5\26\7")
    assert doctor.analyze(dump) == clean


@pytest.mark.parametrize("host", ["node0-6231", "node1-6227", "node2-6230"])
def test_a_host_whose_monitor_died_before_it_met_the_others_is_joined_to_them(doctor, host):
    shutil.copytree(ROOT / "tests/dumps/with-hosts", doctor.out)
    expected = doctor.analyze()["findings"][0]["culprit_ranks"]
    file = doctor.out / host / "run.json"
    run = json.loads(file.read_text())
    newest = run["started_unix_ms"] + 1000
    file.write_text(json.dumps(run | {"shared_run": "", "term": 0, "started_unix_ms": newest}))
    report = doctor.analyze()
    assert {rank["host"] for rank in report["ranks"]} == {"node0", "node1", "node2"}
    assert report["findings"][0]["culprit_ranks"] == expected != []
