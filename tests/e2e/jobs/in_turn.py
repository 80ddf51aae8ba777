"""Runs torchrun once for each list of arguments in the JSON argument, importing PyTorch only once."""

import json
import os
import sys

import torch._dynamo
import torch.distributed.run

for arguments in json.loads(sys.argv[1]):
    if os.fork() == 0:
        torch.distributed.run.main(arguments)
        os._exit(0)
    if os.wait()[1] != 0:
        sys.exit(f"failed: {arguments}")
