"""Under ZeRO-3, one rank runs a layer twice, after the next ones have been prefetched."""

import sys

import tiny_stack

tiny_stack.train([0, 1, 2, 2, 3, 4, 5], on_every_rank="--fixed" in sys.argv)
