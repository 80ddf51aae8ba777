"""Lightning. A value is logged with sync_dist=True, which reduces it over all ranks, on rank 0 alone."""

import sys

import lightning
import torch
from torch.utils.data import DataLoader

FIXED = "--fixed" in sys.argv


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch, index):
        loss = (self.layer(batch) - batch.sum(1, keepdim=True)).pow(2).mean()
        if index % 5 == 4:
            if self.trainer.is_global_zero or FIXED:  # the bug
                self.log("loss", loss, sync_dist=True, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


torch.manual_seed(0)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=2,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Regression(), DataLoader(torch.randn(120, 8), batch_size=4))
