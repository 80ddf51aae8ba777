"""Rank 1 gets stuck in each of the ways named, until a byte is written to the FIFO of that name."""

import ctypes
import os
import queue
import select
import signal
import sys
import threading
import time

import torch.distributed as dist
from torch.utils.data import DataLoader


def is_open(gate):
    return bool(select.select([gate], [], [], 0)[0])


def when_open(gate, action):
    threading.Thread(target=lambda: (os.read(gate, 1), action())).start()


def spin(gate):
    while not is_open(gate):
        pass


def lock(gate):
    held = threading.Lock()
    held.acquire()
    when_open(gate, held.release)
    held.acquire()


def gil(gate):
    # epoll_wait fails after any signal or ptrace stop, and PyDLL keeps the GIL.
    with select.epoll() as poll:
        poll.register(gate, select.EPOLLIN)
        assert ctypes.PyDLL(None).epoll_wait(poll.fileno(), ctypes.create_string_buffer(16), 1, -1) == 1


def gil_in_thread(gate):
    thread = threading.Thread(target=lambda: (time.sleep(0.05), gil(gate)))
    thread.start()
    while thread.is_alive():
        time.sleep(0.01)


def prefetch(gate, batches):
    batches.put(os.read(gate, 1))


def thread(gate):
    batches = queue.Queue()
    threading.Thread(target=prefetch, args=(gate, batches), name="prefetch").start()
    batches.get()


def store(gate):
    server = dist.TCPStore("127.0.0.1", 0, is_master=True)
    client = dist.TCPStore("127.0.0.1", server.port)
    when_open(gate, lambda: server.set("ready", "1"))
    client.wait(["ready"])


def collate(samples):
    if samples == [4]:
        os.read(os.open("workers", os.O_RDWR), 1)
    return samples


def workers(_):
    assert len(list(DataLoader(range(12), num_workers=3, collate_fn=collate))) == 12


def stop_self(samples):
    if samples == [1]:
        with open("worker.pid", "w") as file:
            file.write(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    return samples


def stopped_worker(_):
    list(DataLoader(range(4), num_workers=2, collate_fn=stop_self))


def checkpoint(gate):
    with open("checkpoint.bin", "wb", buffering=0) as file:
        while not is_open(gate):
            file.write(bytes(10_000))
            time.sleep(0.1)


def undumpable(gate):
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
    os.read(gate, 1)


dist.init_process_group("gloo")
for name in sys.argv[1:]:
    if dist.get_rank() == 1:
        globals()[name](os.open(name, os.O_RDWR))
    dist.barrier()
dist.destroy_process_group()
