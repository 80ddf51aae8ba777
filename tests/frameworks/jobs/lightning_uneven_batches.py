"""Lightning. The shards of an IterableDataset differ in length: rank 1 validates while rank 0 trains."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader, IterableDataset

FIXED = "--fixed" in sys.argv


class Shard(IterableDataset):
    def __init__(self, rank):
        self.rows = torch.randn((48, 40)[rank], 8, generator=torch.Generator().manual_seed(rank))

    def __iter__(self):
        return iter(self.rows)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch, _):
        return (self.layer(batch) - batch.sum(1, keepdim=True)).pow(2).mean()

    def validation_step(self, batch, index):
        self.log("validation_loss", self.training_step(batch, index), sync_dist=True)

    def train_dataloader(self):
        return DataLoader(Shard(self.global_rank), batch_size=4)

    def val_dataloader(self):
        return DataLoader(torch.randn(16, 8), batch_size=4)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.manual_seed(0)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=3,
    limit_train_batches=10 if FIXED else None,  # the bug
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Regression())
