"""Under ZeRO-3, one rank drops a layer that it has prefetched, and so gathers the next one twice."""

import sys

import tiny_stack

tiny_stack.train([0, 1, 2, 4, 5], on_every_rank="--fixed" in sys.argv)
