"""What a run keeps of how it was started, and what it must never keep."""

import ctypes
import json
import shutil
import struct
import sys

import pytest
from harness import JOBS, ROOT

DRAWS = [sys.executable, JOBS / "draws.py", "drawn.json"]
SECRET = "s3cr3t-Value"
TOKEN = "hf_" + "Ab1" * 11


def drawn(doctor):
    return json.loads((doctor.folder / "drawn.json").read_text())


def everything_in(folder):
    """The bytes of a dump, with its traces unpacked."""
    zstd = ctypes.CDLL("libzstd.so.1")
    room = ctypes.create_string_buffer(4 << 20)
    content = b"".join(path.read_bytes() for path in folder.rglob("*.json"))
    for path in folder.rglob("*.trace"):
        rest = path.read_bytes()[12:]
        while rest:
            (size,) = struct.unpack_from("<I", rest)
            unpacked = zstd.ZSTD_decompress(room, len(room), rest[4 : 4 + size], size)
            content += room[:unpacked]
            rest = rest[4 + size :]
    return content


def test_seeds_stay_random_and_come_back_in_a_replay(doctor):
    doctor.run_untraced(DRAWS)
    untraced = drawn(doctor)
    assert doctor.run(DRAWS) == 0
    first = drawn(doctor)
    assert doctor.run(DRAWS) == 0
    second = drawn(doctor)
    assert "the tracer failed" not in doctor.stderr
    assert len({*first["drawn"], *second["drawn"]}) == 2 * len(first["drawn"])
    assert first["seeded"] == untraced["seeded"]

    doctor.env["SEED"] = "8"
    assert "the recorded 7 took its place" in doctor.replay()["summary"]
    again = drawn(doctor)
    assert (again["drawn"], again["seeded"]) == (second["drawn"], second["seeded"])
    assert set(again["private"]).isdisjoint(second["private"])

    differences = doctor.replay("--own-seeds")["differences"]
    assert [difference["topic"] for difference in differences] == ["seed", "environment"]
    assert drawn(doctor)["drawn"] == second["drawn"]
    assert drawn(doctor)["seeded"] != second["seeded"]


def test_seeds_can_be_left_alone(doctor):
    check = "import random; assert not hasattr(random.Random.seed, '__wrapped__')"
    assert doctor.run([sys.executable, "-c", check], "--record-seeds=off") == 0
    assert doctor.launch()["seeds"] == []
    assert doctor.run([sys.executable, "-c", check]) == 1


@pytest.mark.parametrize(
    "words",
    [
        ["--hub_token", SECRET],
        [f"--api-key={SECRET}"],
        ["--password", f"-{SECRET} too"],
        [f"WANDB_API_KEY={SECRET}"],
        [f"+logger.apiKey={SECRET}"],
        [f"db.password=two words {SECRET}"],
        ["-c", f"HF_TOKEN={SECRET} python train.py"],
        ["-c", f"python train.py --lr 3 --token '{SECRET} too' --steps 2"],
        ["-c", f"wandb login {SECRET} && train"],
        [f"--config={json.dumps({'lr': 1, 'aws': {'secret_access_key': SECRET}})}"],
        [f"postgres://me:{SECRET}@db/runs"],
        [f"https://store.example/data?part=1&X-Amz-Signature={SECRET}"],
        [f"--data=https://store.example/data?token={SECRET}"],
        ["-H", f"Authorization: Bearer {SECRET}"],
        ["-c", f"curl -H 'Authorization: token {SECRET}' && train"],
        [f"postgres://me:p@{SECRET}/x@db/runs"],
        ["--user", f"me:{SECRET}"],
        ["--webhook", f"https://chat.example/services/{SECRET}"],
        ["--access_tokens", SECRET],
        ["--anything", TOKEN],
    ],
)
def test_a_secret_in_the_arguments_is_withheld(doctor, words):
    assert doctor.run(["true", *words]) == 0
    assert "<withheld>" in " ".join(doctor.launch()["command"])
    assert SECRET.encode() not in everything_in(doctor.out)
    assert TOKEN.encode() not in everything_in(doctor.out)


def test_ordinary_arguments_are_kept_as_they_are(doctor):
    words = (
        "true --max_tokens 512 --tokenizer gpt2 --pad_token <pad> --num_key_value_heads 2 --text_key text "
        "--author me --dataset_key train --url https://store.example:443/data@main --no-auth job.py "
        "--use_auth_token true --bypass x --model=org/sk-learn-model [1,2] --hub_token --fp16"
    ).split()
    words += ["", "sorted(x, key=len)", "run --token $HF_TOKEN"]
    (doctor.folder / "job.py").touch()
    assert doctor.run(words) == 0
    assert doctor.launch()["command"] == words


def test_a_secret_in_the_environment_reaches_no_part_of_a_dump(doctor):
    doctor.env |= {
        "HF_TOKEN": SECRET,
        "NCCL_AUTH_KEY": "also-private",
        "TORCH_STORE": "redis://me:in-an-address@store",
        "UNLISTED": "not-for-dumps",
        "NCCL_DEBUG": "WARN",
    }
    (doctor.folder / "job.py").write_text(
        "import sys, torch.distributed as dist\n"
        "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"
        f"assert sys.argv[1] == '--login-with=' + {SECRET[::-1]!r}[::-1]\n"
        f"raise ValueError(f'refused {{sys.argv[1]}} and {TOKEN}', dict(password='in-the-source'))\n"
    )
    assert doctor.run([sys.executable, "job.py", f"--login-with={SECRET}"]) == 1
    content = everything_in(doctor.out)
    assert b"refused --login-with=<withheld:HF_TOKEN> and <withheld>" in content
    for secret in (SECRET, TOKEN, "also-private", "in-an-address", "not-for-dumps", "in-the-source"):
        assert secret.encode() not in content
    assert doctor.launch()["environment"]["NCCL_DEBUG"] == "WARN"

    assert doctor.replay()["outcome"] == "reproduced"
    del doctor.env["HF_TOKEN"]
    refused = doctor.cli("replay", "--yes", doctor.out)
    assert refused.returncode == 2
    assert "Set HF_TOKEN, or give" in refused.stderr


@pytest.fixture
def sample(doctor):
    """A stored dump of the trainer's, and a way to change its launch.json."""
    folder = shutil.copytree(ROOT / "tests/dumps/with-launch", doctor.folder / "sample")

    def change(**fields):
        path = folder / "launch.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))
        return folder

    return change


def test_a_stored_dump_is_replayed(doctor, sample):
    assert doctor.replay(dumps=sample())["outcome"] == "reproduced"


@pytest.mark.parametrize(("answer", "runs"), [("", False), ("\n", False), ("no\n", False), ("Y\r\n", True)])
def test_the_command_is_shown_and_runs_only_if_the_user_agrees(doctor, sample, answer, runs):
    name = "$(touch injected); \x1b[2J"
    environment = {"LD_PRELOAD": "/evil.so", "BASH_ENV": "evil", "NCCL_DEBUG": "WARN"}
    dumps = sample(command=["cp", "/proc/self/environ", name], environment=environment)
    done = doctor.cli("replay", dumps, input=answer)
    assert "command  cp /proc/self/environ '$(touch injected); ?[2J'" in done.stderr
    assert "setting  NCCL_DEBUG=WARN" in done.stderr
    assert "\x1b" not in done.stderr
    assert done.returncode == (1 if runs else 2)
    assert (doctor.folder / name).exists() == runs
    assert not (doctor.folder / "injected").exists()
    if runs:
        seen = (doctor.folder / name).read_bytes()
        assert b"NCCL_DEBUG=WARN" in seen
        assert b"evil" not in seen


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": []}, "its command is damaged"),
        ({"command": "rm"}, "not the launch file"),
        ({"format": 2}, "upgrade"),
        (
            {"seeds": [{"process": "a\nb", "how": "given", "generator": "torch", "call": 0, "value": "1"}]},
            "seeds",
        ),
        ({"command": ["./gone"]}, "cannot run ./gone"),
    ],
)
def test_a_launch_that_cannot_be_used_is_refused(doctor, sample, fields, message):
    done = doctor.cli("replay", "--yes", sample(**fields))
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["torchrun", "--nproc-per-node", "2", "fixed.py"], "goes after --"),
        (["python", "fixed.py"], "goes after --"),
        (["--brake"], "not expected: --brake"),
        (["--out", "."], "holds the recorded run"),
        ([], "The command names gone.py, which is missing."),
    ],
)
def test_a_mistake_is_explained_before_anything_runs(doctor, sample, words, message):
    done = doctor.cli("replay", sample(files={"gone.py": "1 bytes"}), *words, input="")
    assert done.returncode == 2
    assert message in done.stderr


def test_a_dump_with_no_launch_says_what_to_do(doctor):
    done = doctor.cli("replay", "--yes", ROOT / "tests/dumps/format-1")
    assert done.returncode == 2
    assert "does not say how the job was started" in done.stderr
