"""Writes NCCL's Flight Recorder dumps in the layout of each PyTorch. Only a GPU would write real ones."""

import json
import pickle

VERSIONS = {"2.3": "1.4", "2.4": "2.1", "2.6": "2.4", "2.10": "2.10"}
FRAMES = [
    {"name": "all_reduce", "filename": "/env/torch/distributed/distributed_c10d.py", "line": 2806},
    {"name": "step", "filename": "/srv/train.py", "line": 31},
]


class Recorder:
    """One rank's. `groups` gives each group's members by its name."""

    def __init__(self, rank, groups):
        self.groups = {name: members for name, members in groups.items() if rank in members}
        self.entries = []

    def issue(self, name="all_reduce", group="0", size=64, dtype="Float", done=False, times=1):
        for _ in range(times):
            earlier = [entry for entry in self.entries if entry["process_group"][0] == group]
            message = name.startswith(("send", "recv"))
            messages = sum(entry["is_p2p"] for entry in earlier)
            self.entries.append(
                {
                    "record_id": len(self.entries),
                    "pg_id": list(self.groups).index(group),
                    "process_group": (group, "default_pg" if group == "0" else "undefined"),
                    "collective_seq_id": len(earlier) - messages + (not message),
                    "p2p_seq_id": messages + message,
                    "is_p2p": message,
                    "profiling_name": f"nccl:{name}",
                    "time_created_ns": 1_750_000_000_000_000_000 + 1000 * len(self.entries),
                    "input_sizes": [[size]],
                    "output_sizes": [[size]],
                    "input_dtypes": [dtype],
                    "output_dtypes": [dtype],
                    "state": "completed" if done else "scheduled",
                    "retired": done,
                    "frames": FRAMES,
                }
            )

    def dump(self, torch="2.10", form="pickle", keep=None):
        """`keep` is how many entries the ring holds, or "pending"."""
        entries = [dict(entry) for entry in self.entries]
        status = {}
        for entry in entries:
            counters = status.setdefault(str(entry["pg_id"]), {"last_completed_collective": -1})
            counters["last_enqueued_collective"] = entry[
                "p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"
            ]
            if entry["retired"]:
                counters["last_completed_collective"] = counters["last_enqueued_collective"]
        if keep == "pending":
            entries = [entry for entry in entries if not entry["retired"]]
        elif keep:
            entries = entries[-keep:]
        config = {name: {"name": name, "ranks": str(list(members))} for name, members in self.groups.items()}
        dump = {"version": VERSIONS[torch], "pg_config": config, "entries": entries}
        if torch not in ("2.3", "2.4"):
            dump["pg_status"] = status
        for entry in entries:
            if torch == "2.3":
                entry["seq_id"] = entry.pop("collective_seq_id") + entry.pop("p2p_seq_id")
                for key in ("process_group", "is_p2p", "input_dtypes", "output_dtypes"):
                    del entry[key]
            if form == "json":
                del entry["frames"]
        return json.dumps(dump).encode() if form == "json" else pickle.dumps(dump, protocol=2)


def job(size=4, groups=()):
    """Ranks that have completed ten all_reduces in each of their groups."""
    named = {str(number): members for number, members in enumerate([range(size), *groups])}
    ranks = [Recorder(rank, named) for rank in range(size)]
    for rank in ranks:
        for name in rank.groups:
            rank.issue(group=name, done=True, times=10)
    return ranks


def save(folder, ranks, name="nccl_trace_rank_{}", **options):
    folder.mkdir(exist_ok=True)
    for number, rank in enumerate(ranks):
        if rank is not None:
            (folder / name.format(number)).write_bytes(rank.dump(**options))
    return folder
