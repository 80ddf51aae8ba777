"""Read by each Python that a test starts. The tests spend most of their time importing PyTorch."""

import gc

# At the default of 700, the collector takes a fifth of that import.
gc.set_threshold(100_000)
