"""Lines as PyTorch, NCCL and the launchers print them, for writing a job's log in a few lines."""

import json


def cpp(rank, message, level="E"):
    return f"[rank{rank}]:[{level}604 02:18:33.629058067 ProcessGroupNCCL.cpp:629] {message}\n"


def group(place, name="0", description="default_pg"):
    return f"[PG ID {min(int(name), 1)} PG GUID {name}({description}) Rank {place}]"


def work(place, sequence=90, op="ALLREDUCE", size=4096):
    return (
        f"[Rank {place}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, "
        f"OpType={op}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000) ran for {600010 + place} "
        "milliseconds before timing out."
    )


def timeout(rank, sequence=90, place=None, name="0", **operation):
    """As PyTorch 2.6 and later print it."""
    place = rank if place is None else place
    status = (
        f"{group(place, name, 'default_pg' if name == '0' else 'undefined')}  failure detected by watchdog "
        f"at work sequence id: {sequence} PG status: last enqueued work: {sequence}, last completed work: "
        f"{sequence - 1}"
    )
    return cpp(rank, work(place, sequence, **operation)) + cpp(rank, status)


def timeouts(ranks, **operation):
    return "".join(timeout(rank, **operation) for rank in ranks)


def dump_signal(rank, enqueued, completed):
    return cpp(
        rank,
        f"{group(rank)} Received a dump signal due to a collective timeout from  rank 1 and we will try our "
        f"best to dump the debug info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: "
        f"{completed}.This is most likely caused by incorrect usages of collectives",
    )


def stuck_watchdog(rank):
    message = "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress in monitoring"
    return cpp(rank, f"{group(rank)} {message} enqueued collectives.")


def traceback(rank, error, call=None):
    lines = [
        "Traceback (most recent call last):",
        '  File "/srv/train.py", line 31, in <module>',
        "    step()",
    ]
    if call:
        lines += [f'  File "/env/torch/distributed/distributed_c10d.py", line 2806, in {call}', "    wait()"]
    return "".join(f"[rank{rank}]: {line}\n" for line in [*lines, error])


def gloo_timeout(rank, call="all_reduce"):
    error = "[/gloo/unbound_buffer.cc:78] Timed out waiting 1800000ms for recv operation to complete"
    return traceback(rank, f"RuntimeError: {error}", call)


def gloo_reset(rank, call="all_reduce"):
    error = "[/gloo/transport/tcp/pair.cc:534] Read error [192.0.2.5]:4102: Connection reset by peer."
    return traceback(rank, f"RuntimeError: {error}", call)


def detail_mismatch(rank, op, peer, peer_op):
    def running(who, what):
        return (
            f"Rank {who} is running collective: CollectiveFingerPrint(SequenceNumber=7, OpType={what}, "
            "TensorShape=[8], TensorDtypes=Float, TensorDeviceTypes=TensorOptions(dtype=float (default)))"
        )

    error = (
        f"Detected mismatch between collectives on ranks. {running(rank, op)}, but {running(peer, peer_op)}."
    )
    return traceback(rank, f"RuntimeError: {error}", "all_reduce")


def torchrun_summary(ranks, failed, code):
    """For one node, which has `ranks`."""
    head = "0604 02:18:35.412000 1903 torch/distributed/elastic/multiprocessing/api.py:897]"
    local = list(ranks).index(failed)
    return "".join(
        [
            *(f"W{head} Sending process {500 + r} closing signal SIGTERM\n" for r in ranks if r != failed),
            f"E{head} failed (exitcode: {code}) local_rank: {local} (pid: {500 + failed}) of binary: py\n",
            "Root Cause (first observed failure):\n[0]:\n  host      : node-1\n",
            f"  rank      : {failed} (local_rank: {local})\n  exitcode  : {code} (pid: {500 + failed})\n",
        ]
    )


def nccl_calls(rank, counts):
    head = f"node-1:{500 + rank}:{500 + rank} [{rank}] NCCL INFO"
    init = f"comm 0x5a{rank} rank {rank} nranks 4 cudaDev {rank} busId 10 commId 0x77ab12 - Init COMPLETE"
    calls = [
        f"AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count {count} datatype 7 op 0 root 0 "
        f"comm 0x5a{rank} [nranks=4] stream 0x9"
        for count in counts
    ]
    return "".join(f"{head} {line}\n" for line in [init, *calls])


def ras_text(count, behind):
    return f"""Job summary
===========

  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      1          4            1          4        4

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         1         4         4         4   RUNNING  MISMATCH

Warnings
========

#0-0 (5d1e8c30a47bf926) MISMATCH
  Communicator ranks have different AllReduce operation counts
  3 ranks have launched up to operation {count}
  Rank {behind} has launched up to operation {count - 1} -- GPU 2 managed by process 2252 on node 192.0.2.77
"""


def ras_json(count, behind, time):
    ranks = [
        {
            "rank": r,
            "host": "192.0.2.77",
            "pid": 500 + r,
            "collective_counts": {"AllReduce": count - (r == behind)},
        }
        for r in range(4)
    ]
    communicator = {"hash": "0x5d1e", "size": 4, "ranks": ranks, "missing_ranks": []}
    answer = {"nccl_version": "2.28.9", "timestamp": time, "communicators": [communicator]}
    return json.dumps(answer, indent=2) + "\n"
