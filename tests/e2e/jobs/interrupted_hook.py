"""A signal arrives while the tracer is reading the optimizer's parameters, and its handler raises."""

import signal

import torch
import torch.distributed as dist


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


class Signalling(torch.nn.Linear):
    def _named_members(self, *args, **kwargs):
        if armed:
            signal.raise_signal(signal.SIGUSR1)
        return super()._named_members(*args, **kwargs)


dist.init_process_group("gloo")
signal.signal(signal.SIGUSR1, preempt)
armed = False
model = Signalling(2, 2)
parameters = list(model.parameters())
armed = True
try:
    torch.optim.SGD(parameters)
except PreemptedError:
    print("the job caught it")
dist.destroy_process_group()
