"""The page as Chromium lays it out, and where `analyze` will and will not write."""

import html
import json
import re
import shutil
import stat
import subprocess

import pytest
from harness import PATIENCE, ROOT

SAMPLES = ROOT / "tests/dumps"
HOSTILE = "\"'></td></title><img src=x onerror=alert(1)><script>alert(2)</script>&lt;{}"

# The page allows no script, so this one looks at it from outside.
OBSERVER = """<iframe src="page.html" width="1280" height="800"></iframe><pre></pre>
<script>
onload = () => {
  const page = frames[0].document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.innerText);
  const inside = (element, frame) => {
    const [a, b] = [element.getBoundingClientRect(), frame.getBoundingClientRect()];
    return a.width > 0 && a.left >= b.left && a.right <= b.right && a.bottom <= b.bottom;
  };
  const seen = {
    title: page.title,
    text: page.body.innerText,
    headings: texts("h1, h2"),
    boxes: texts(".box > b"),
    marked: all(".diverged").map((cell) => [
      cell.parentNode.querySelector("b").innerText, getComputedStyle(cell).boxShadow != "none"]),
    clipped: all(".op, .box").filter((part) => !inside(part, part.closest(".scroll"))).length,
    too_wide: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    active: all("script, img, link, iframe, [src], [href], [onerror]").length,
  };
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture
def dump(tmp_path):
    return shutil.copytree(SAMPLES / "format-1", tmp_path / "dump")


def open_page(doctor, evidence):
    doctor.cli("analyze", "--html", "page.html", evidence)
    observer = doctor.folder / "observer.html"
    observer.write_text(OBSERVER)
    chromium = [
        "chromium-headless-shell",
        "--no-sandbox",  # it cannot make one as root, or in most containers
        "--allow-file-access-from-files",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={doctor.folder}/chromium",
        "--dump-dom",
        observer.as_uri(),
    ]
    dom = subprocess.run(chromium, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.S)[1]))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("sample", "headings", "boxes"),
    [
        ("format-1", ["Rank 1 diverged at step 7.", "Side by side"], ["rank 1", "ranks 0,2"]),
        ("with-inspection", ["Who waits for whom", "Stacks"], ["rank 1", "rank 0"]),
        ("with-fingerprints", ["Timeline", "Ranks"], []),
    ],
)
def test_chromium_shows_the_page_whole_with_the_culprit_marked(doctor, sample, headings, boxes):
    seen = open_page(doctor, SAMPLES / sample)
    assert set(headings) <= set(seen["headings"])
    assert seen["boxes"] == boxes
    assert {tuple(mark) for mark in seen["marked"]} == {("rank 1", True)}
    assert (seen["clipped"], seen["too_wide"], seen["active"]) == (0, False, 0)
    assert doctor.analyze(SAMPLES / sample)["findings"][0]["advice"] in seen["text"]


def test_markup_in_the_evidence_is_shown_and_not_obeyed(doctor, dump):
    run = json.loads((dump / "run.json").read_text())
    run["findings"][0] |= {
        "id": "earlier",
        "effect": "wrong_data",
        "headline": HOSTILE,
        "summary": "x" * 5000,
    }
    (dump / "run.json").write_text(json.dumps(run))
    seen = open_page(doctor, dump)
    assert HOSTILE in seen["headings"]
    assert (seen["too_wide"], seen["active"]) == (False, 0)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_files_are_private_and_come_beside_the_usual_report(doctor, dump, flags):
    usual = doctor.cli("analyze", *flags, dump)
    page, trace = dump / "page.html", dump / "trace.json"
    for _ in range(2):
        done = doctor.cli("analyze", *flags, "--html", page, "--perfetto", trace, dump)
        assert (done.returncode, done.stdout, done.stderr) == (1, usual.stdout, "")
    assert [stat.S_IMODE(file.stat().st_mode) for file in (page, trace)] == [0o600, 0o600]
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "divergence"] == [
        "Rank 1 diverged at step 7."
    ]


@pytest.mark.parametrize("flag", ["--html", "--perfetto"])
@pytest.mark.parametrize("name", ["dump/run.json", "dump/new.trace", "dump/empty.log", "link", "slurm.out"])
def test_evidence_is_never_written_over(doctor, dump, flag, name):
    (dump / "empty.log").touch()
    (doctor.folder / "link").symlink_to(next(dump.glob("*.trace")))
    (doctor.folder / "slurm.out").write_text("a log")
    before = contents(dump)
    done = doctor.cli("analyze", flag, name, dump)
    assert done.returncode == 2
    assert f"will not write {name}: " in done.stderr
    assert contents(dump) == before
    assert (doctor.folder / "slurm.out").read_text() == "a log"


@pytest.mark.parametrize(
    ("name", "reason"), [("absent/page.html", "No such file or directory"), ("shm", "Is a directory")]
)
def test_a_file_that_cannot_be_written_costs_nothing_else(doctor, dump, name, reason):
    done = doctor.cli("analyze", "--html", name, "--perfetto", "trace.json", dump)
    assert (done.returncode, done.stderr) == (2, f"nccl-doctor: cannot write {name}: {reason}\n")
    assert "Rank 1 diverged" in done.stdout
    assert (doctor.folder / "trace.json").exists()


def test_a_pipe_is_written_to_and_not_replaced(doctor, dump):
    done = doctor.cli("analyze", "--perfetto", "/dev/stderr", dump)
    assert done.returncode == 1
    assert json.loads(done.stderr)["traceEvents"]
