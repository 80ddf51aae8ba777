"""torchrun for --start-method=fork, which imports PyTorch once for all ranks.

torchrun's store has a thread that looks up the name of each client. A rank that is forked in the middle of
that inherits glibc's resolver locked, and hangs when it connects. So each child first tries the resolver,
and one that does not answer is replaced.
"""

import gc
import os
import select
import signal
import socket
import sys

sys.modules["triton"] = None  # a CPU has no use for it, and it complains at exit of what is frozen below

import torch._dynamo  # noqa: E402
import torch.distributed.run  # noqa: E402

gc.freeze()  # or the collector would go over PyTorch's objects again in each rank, and at exit

PATIENCE = 10
fork = os.fork


def fork_with_a_resolver():
    while True:
        heard, said = os.pipe()
        try:
            pid = fork()
            if pid == 0:
                os.fork = fork
                socket.getaddrinfo(socket.getnameinfo(("127.0.0.1", 0), 0)[0], 0)
                os.write(said, b".")
            if pid == 0 or select.select([heard], [], [], PATIENCE)[0]:
                return pid
        finally:
            os.close(heard)
            os.close(said)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def main(arguments=None):
    os.fork = fork_with_a_resolver
    torch.distributed.run.main(arguments)


if __name__ == "__main__":
    main()
