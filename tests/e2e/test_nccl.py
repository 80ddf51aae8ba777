"""The NCCL layer, on test doubles of NCCL, CUDA and NVML, and on as much of the real NCCL as needs no GPU."""

import os
import signal
import subprocess
import sys

import pytest
from harness import DOCTOR, JOBS, assert_finding, forked, open_findings
from nccl_scenarios import BUILT, SCENARIOS, read_callbacks, run_scenario

PLUGIN = DOCTOR.parents[1] / "lib/nccl-doctor/libnccl-profiler-doctor.so"
LINKED = [BUILT / "linked_program"]
STATIC = [BUILT / "static_program"]
RUN_LOCAL = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).run_scenario(sys.argv[2].encode()))"
LOCAL = [sys.executable, "-c", RUN_LOCAL, BUILT / "liblocal_program.so"]
WITHOUT_PLUGIN, VERSION_4, SILENT_BROADCAST = "22105", "22703", "22902"


@pytest.fixture(autouse=True)
def doubles(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{BUILT / 'double'}:{BUILT}")


def operations(doctor):
    return [rank["operations"] for rank in doctor.report()["ranks"]]


@pytest.mark.parametrize("progress", ["markers", "kernels"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_plain_nccl_program_is_diagnosed(doctor, name, progress):
    doctor.env["DOUBLE_MESSAGE_CHANNELS"] = "2" if name == "stuck_after_a_message" else "1"
    finding = run_scenario(doctor, LINKED, name, f"--gpu-progress={progress}")
    assert {rank["nccl"] for rank in doctor.report()["ranks"]} - {None} == {"2.28.9"}
    if name == "gathers_instead":
        assert finding["location"]["function"] == "gathers_instead"
        assert "ncclAllGather" in finding["location"]["text"]
    if name == "stuck_kernel":
        assert "queued on its GPU" in finding["sides"][0]["doing"]
        assert "running on its GPU" in finding["sides"][1]["doing"]
    if name == "replays_a_graph":
        assert "Their replays are not seen" in doctor.stderr


# 13 collectives and 6 messages on the communicators of all ranks, and the rest on the splits.
@pytest.mark.parametrize("program", [LINKED, LOCAL, STATIC], ids=["linked", "local", "static"])
@pytest.mark.parametrize("version", [WITHOUT_PLUGIN, VERSION_4, "22809"])
def test_every_operation_is_counted_once(doctor, program, version):
    doctor.env |= {"DOUBLE_NCCL_VERSION": version, "NCCL_COMM_ID": "the same for every communicator"}
    if (program, version) == (STATIC, WITHOUT_PLUGIN):
        assert doctor.run([*program, "every_operation"], "--nccl=on") == 0
        assert doctor.report()["verdict"] == "inconclusive"
    else:
        run_scenario(doctor, program, "every_operation")
        assert operations(doctor) == [21, 20, 22]


@pytest.mark.parametrize(
    ("program", "version", "name"),
    [
        (LINKED, WITHOUT_PLUGIN, "skips_the_first"),
        (LINKED, WITHOUT_PLUGIN, "takes_the_maximum"),
        (LINKED, WITHOUT_PLUGIN, "is_given_up_on"),
        (LINKED, WITHOUT_PLUGIN, "aborts_and_recovers"),
        (LINKED, VERSION_4, "replays_a_graph"),
        (LINKED, VERSION_4, "stuck_kernel"),
        (STATIC, VERSION_4, "gathers_instead"),
        (STATIC, VERSION_4, "stuck_kernel"),
        (STATIC, "22809", "skips_the_first"),
        (STATIC, "22809", "does_not_send"),
        (STATIC, "22809", "stuck_after_all_to_all"),
    ],
)
def test_older_nccl_and_other_bindings(doctor, program, version, name):
    doctor.env["DOUBLE_NCCL_VERSION"] = version
    run_scenario(doctor, program, name, "--gpu-progress=kernels")


# Once they are asked for, NCCL crashes where /dev/shm is small.
@pytest.mark.parametrize("version", [VERSION_4, "22809"])
def test_the_kernels_reports_are_not_asked_for_by_default(doctor, version):
    doctor.env |= {"DOUBLE_NCCL_VERSION": version, "DOUBLE_SHM_IS_FULL": "1"}
    assert doctor.run([*LINKED, "every_operation"], "--nccl=on", "--gpu-progress=kernels") != 0
    doctor.out = doctor.folder / "default"
    run_scenario(doctor, LINKED, "every_operation")


def test_markers_find_a_stuck_gpu_whose_kernel_reports_nothing(doctor):
    doctor.env["DOUBLE_SYMMETRIC"] = "1"
    run_scenario(doctor, STATIC, "stuck_kernel")


def test_an_operation_that_reports_nothing_is_not_taken_for_a_stall(doctor):
    doctor.env |= {"DOUBLE_NCCL_VERSION": SILENT_BROADCAST, "DOUBLE_SYMMETRIC": "1"}
    run_scenario(doctor, LINKED, "pauses_after_a_broadcast", "--gpu-progress=kernels", patience=2.5)
    assert doctor.report()["findings"] == []


# NCCL's own reports would say that the stuck rank has finished.
@pytest.mark.parametrize("variables", [{"DOUBLE_NCCL_VERSION": VERSION_4}, {"DOUBLE_STREAM_WRITES": "0"}])
def test_without_markers_the_state_after_an_all_to_all_is_unknown(doctor, variables):
    doctor.env |= variables
    doctor.start(
        [*LINKED, "stuck_after_all_to_all"], "--nccl=on", "--gpu-progress=kernels", "--stall-timeout=1"
    )
    report = doctor.analysis_once(lambda report: any("cannot be seen" in gap for gap in report["gaps"]))
    assert open_findings(report) == []
    assert "no sign of progress from ranks 0-2" in report["gaps"][0]


def test_a_transport_stall_comes_with_what_narrows_it_down(doctor):
    doctor.env |= {"DOUBLE_LINK_FAILS_AT": "3"}

    def has_every_clue(finding):
        (doctor.folder / "xid").touch()
        return len(finding["clues"]) == 5

    expected = {"kind": "transport_stall", "certainty": "suspected", "culprit_ranks": [], "step": 3}
    finding = run_scenario(doctor, LINKED, "has_other_settings", until=has_every_clue, **expected)
    gpu = "The GPU of rank 1 (GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1)"
    assert finding["clues"] == [
        f"{gpu} reported Xid 79: it has fallen off the bus.",
        f"{gpu} has had an uncorrected ECC error during this run.",
        "NCCL_PROTO differs: LL on rank 1; unset on ranks 0,2.",
        "NCCL's RAS: INCOMPLETE",
        "NCCL's RAS: The double's link is down",
    ]


def test_secrets_among_the_variables_are_not_recorded(doctor):
    doctor.env |= {"NCCL_AUTH_TOKEN": "hunter2", "NCCL_ALGO": "Tree"}
    doctor.start([*LINKED, "skips_a_later_one"], "--nccl=on", "--stall-timeout=1")
    doctor.live_report(lambda report: any(finding["step"] == 3 for finding in report["findings"]))
    rings = b"".join(path.read_bytes() for path in doctor.shm.glob("*/*.ring"))
    assert b"NCCL_ALGO=Tree" in rings
    assert b"hunter2" not in rings


def test_a_process_with_several_ranks_is_not_called_healthy(doctor):
    assert doctor.run([*LINKED, "drives_two_gpus"], "--nccl=on") == 0
    assert doctor.report()["verdict"] == "inconclusive"
    assert doctor.report()["findings"] == []
    assert "drives several GPUs of one communicator" in doctor.stderr


def story_of(path):
    """What the plugin was told by the calling thread, and the parents of what it was told by others."""
    rows = read_callbacks(path)
    starts = {row["handle"]: row for row in rows if row["call"] == "start"}
    assert all(row["handle"] in starts for row in rows if row["call"] in ("stop", "state"))
    assert sum(row["call"] == "stop" for row in rows) == len(starts)
    told = [
        (row["thread"], row["type"], starts.get(row["parent"], {}).get("type"), row.get("function"))
        for row in starts.values()
    ]
    return [row for row in told if row[0] == "caller"], sorted(map(str, told))


@pytest.mark.parametrize(
    ("name", "nccl", "alone", "mask"),
    [
        ("log5", "22809", "22809", "3919"),
        ("libnccl-profiler-log5.so", "22809", "22809", "2"),
        ("log4", VERSION_4, "22705", "79"),
        (str(BUILT / "libnccl-profiler-log4.so"), "22809", "22809", "79"),
    ],
)
def test_the_users_plugin_hears_what_it_would_without_us(doctor, name, nccl, alone, mask):
    log = doctor.folder / "callbacks-0.log"
    path = BUILT / f"libnccl-profiler-log{4 if 'log4' in name else 5}.so"
    doctor.env |= {"CALLBACK_LOG_MASK": mask, "DOUBLE_NCCL_VERSION": alone, "NCCL_PROFILER_PLUGIN": str(path)}
    doctor.run_untraced([*LINKED, "has_other_settings"])
    expected = story_of(log)
    assert expected[0]
    log.unlink()
    doctor.env |= {"DOUBLE_NCCL_VERSION": nccl, "NCCL_PROFILER_PLUGIN": name}
    run_scenario(doctor, LINKED, "has_other_settings")
    assert story_of(log) == expected


def test_a_plugin_that_cannot_be_forwarded_to_is_reported(doctor):
    doctor.env["NCCL_PROFILER_PLUGIN"] = "absent"
    run_scenario(doctor, LINKED, "has_other_settings")
    assert "the profiler plugin absent is not running" in doctor.stderr


def test_the_users_preload_is_kept_and_a_script_may_drop_ours(doctor):
    doctor.env["LD_PRELOAD"] = "libm.so.6"
    script = f'echo "$LD_PRELOAD"; LD_PRELOAD= exec {LINKED[0]} "$0"'
    run_scenario(doctor, ["sh", "-c", script], "gathers_instead")
    assert doctor.stdout == f"libm.so.6:{PLUGIN}\n"


@pytest.mark.parametrize("fault", ["none", "stuck", "differs"])
def test_nccl_joins_what_c10d_records(either, fault):
    del either.env["LD_LIBRARY_PATH"]  # PyTorch itself must not find the doubles
    either.start(
        forked(3, JOBS / "calls_nccl.py", fault, BUILT / "double/libnccl.so.2"),
        "--nccl=on",
        "--stall-timeout=2",
    )
    if fault == "none":
        assert either.wait() == 0
        either.assert_healthy()
        assert operations(either) == [8, 8, 8]
        return
    expected = {"pattern": "stuck_gpu"} if fault == "stuck" else {"kind": "collective_mismatch"}
    report = either.live_report(
        lambda report: any(
            expected.items() <= found.items() and found["culprit_ranks"] for found in report["findings"]
        )
    )
    assert_finding(report, culprit_ranks=[1], **expected)
    if fault == "stuck":
        assert report["findings"][0]["location"]["text"] == "dist.all_reduce(torch.ones(8))"
    either.process.send_signal(signal.SIGTERM)
    either.wait()


def test_the_plugin_needs_nothing_and_exports_only_nccls_names():
    needed = subprocess.check_output(["objdump", "-p", PLUGIN], text=True).split("NEEDED")[1:]
    assert all(entry.split()[0].startswith(("libnccl-doctor-", "libc.", "libm.", "ld-")) for entry in needed)
    exported = subprocess.check_output(["nm", "-Dj", "--defined-only", PLUGIN], text=True).split()
    assert {"ncclProfiler_v4", "ncclProfiler_v5", "ncclAllReduce"} <= set(exported)
    assert all(name.startswith("nccl") for name in exported)


@pytest.mark.skipif(not (BUILT / "linked_abi").exists(), reason="this build has no CUDA toolkit with NCCL")
@pytest.mark.parametrize("local", [False, True])
def test_the_interposer_reaches_the_real_nccl(doctor, local):
    del doctor.env["LD_LIBRARY_PATH"]
    load = f"import ctypes; ctypes.CDLL('{BUILT}/liblocal_abi.so').call_real_nccl()"
    command = [sys.executable, "-c", load] if local else [BUILT / "linked_abi"]
    expected = doctor.run_untraced(command).stdout
    assert expected.startswith("0 0 5 4 4 ")
    assert doctor.run(command, "--nccl=on") == 0
    assert doctor.stdout == expected
    rank = doctor.report()["ranks"][1]
    assert rank["tracer"] == "nccl"
    assert rank["nccl"].startswith("2.")


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a driver")
def test_without_a_driver_one_line_says_what_is_off(doctor):
    assert doctor.run(["sh", "-c", 'echo "$LD_PRELOAD$NCCL_PROFILER_PLUGIN"']) == 0
    assert doctor.stdout == "\n"
    assert doctor.stderr.count("NCCL and GPU tracing is off") == 1
