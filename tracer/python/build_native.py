"""Compiles the native kernel for the running Python and its PyTorch, unless the cache has it.

The monitor runs this, never a rank. Whatever goes wrong, the job is traced by the portable tracer.
"""

import fcntl
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from nccl_doctor_tracer import cache, native
from nccl_doctor_tracer.cache import CannotBuildError
from nccl_doctor_tracer.harmless import say

TORCH_SOURCES = native.SOURCES / "tracer/torch"


def _check_work_is_forwarded(torch: Path) -> None:
    """A virtual method that WatchedWork does not forward would change what the job does."""
    header = (torch / "include/torch/csrc/distributed/c10d/Work.hpp").read_text()
    ours = (TORCH_SOURCES / "watched_work.hpp").read_text()
    methods = re.findall(r"^\s*virtual\s[^(;]*?(\w+)\(", header, re.MULTILINE)
    if unknown := [name for name in methods if f"work_->{name}(" not in ours]:
        raise CannotBuildError(f"this PyTorch is newer than nccl-doctor: c10d::Work has {', '.join(unknown)}")


def _commands(compiler: list[str], folder: Path, frames: Path, output: Path) -> list[list[str]]:
    import torch

    common = [*compiler, "-O2", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-DNDEBUG", f"-I{native.SOURCES}"]
    python_headers = f"-I{sysconfig.get_path('include')}"
    # The job has loaded these libraries by the time that it loads the kernel.
    libraries = [f"-L{folder / 'lib'}", f"-L{sys.prefix}/lib", "-lc10", "-ltorch_cpu", str(native.LIBRARY)]
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    sources = [str(TORCH_SOURCES / name) for name in ("kernel.cpp", "python_job.cpp", "python_builtins.cpp")]
    kernel = ["-std=c++20", abi, f"-isystem{folder / 'include'}", python_headers, *sources]
    return [
        [*common, python_headers, "-x", "c", "-c", str(TORCH_SOURCES / "python_frames.c"), "-o", str(frames)],
        [*common, *kernel, str(frames), "-shared", *libraries, "-o", str(output)],
        [sys.executable, __file__, "--try", str(output)],
    ]


def _compile(compiler: list[str], torch: Path, kernel: Path, log: Path) -> None:
    say("compiling the native tracer for this PyTorch. It takes about half a minute, once.")
    with tempfile.TemporaryDirectory(dir=kernel.parent) as scratch:
        output = Path(scratch, "kernel.so")
        for command in _commands(compiler, torch, Path(scratch, "frames.o"), output):
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
            if done.returncode in (-2, -9, -15):
                raise CannotBuildError("the compiler was interrupted")
            if done.returncode != 0:
                log.write_bytes(shlex.join(command).encode() + b"\n" + done.stdout)
                return
        output.chmod(0o700)
        output.rename(kernel)


def check_needs(torch: Path) -> None:
    """Raises unless the kernel is in the cache, or is worth trying to compile."""
    cache.make_folder()
    kernel = native.kernel_path(torch)
    if kernel.exists():
        return cache.require_private(kernel)
    cache.compiler()
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise CannotBuildError("Python's headers are missing. Install python3-dev")
    _check_work_is_forwarded(torch)
    if (log := kernel.with_suffix(".log")).exists():
        raise CannotBuildError(f"the native one did not compile. See {log}, and delete it to try again")


def build(torch: Path) -> None:
    check_needs(torch)
    kernel = native.kernel_path(torch)
    if kernel.exists():
        return
    log = kernel.with_suffix(".log")
    with kernel.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.exists() and not log.exists():
            _compile(cache.compiler(), torch, kernel, log)
    check_needs(torch)


def main() -> int:
    if sys.argv[1:2] == ["--try"]:
        import torch  # noqa: F401

        return int(not native.load(Path(sys.argv[2])))
    try:
        if folder := native.torch_folder():
            build(folder)
    except (CannotBuildError, OSError) as error:
        say(f"using the portable tracer, which is slower: {error}.")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
