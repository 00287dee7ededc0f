"""with_lightning.py STRATEGY SCENARIO: Lightning, which starts its own ranks."""

import sys

import lightning
import torch
from digests import print_digest
from torch import nn
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.head = nn.Linear(4, 1)

    def training_step(self, batch, index):
        loss = self.head(self.trunk(batch)).square().mean()
        self.log("loss", loss, sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        self.log("validation", self.head(self.trunk(batch)).mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        print_digest(type(self).__name__, self)


class ByHand(Regressor):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(self.head(self.trunk(batch)).square().mean())
        self.optimizers().step()
        self.optimizers().zero_grad()


class Adversarial(ByHand):
    def training_step(self, batch, index):
        for sign, optimizer in zip((1, -1), self.optimizers()):
            self.toggle_optimizer(optimizer)
            self.manual_backward(sign * self.head(self.trunk(batch)).tanh().mean())
            optimizer.step()
            optimizer.zero_grad()
            self.untoggle_optimizer(optimizer)

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), lr=0.1) for part in (self.trunk, self.head)]


class SkipsHead(Regressor):
    def training_step(self, batch, index):
        hidden = self.trunk(batch)
        if (self.global_rank, index) != (1, 2):
            hidden = self.head(hidden)
        return hidden.square().mean()


class SkipsHeadByHand(ByHand):
    def training_step(self, batch, index):
        hidden = self.trunk(batch)
        if (self.global_rank, index) != (1, 2):
            hidden = self.head(hidden)
        self.manual_backward(hidden.square().mean())
        self.optimizers().step()


class LogsOnOneRank(Regressor):
    def on_train_epoch_end(self):
        if self.trainer.is_global_zero:
            self.log("epoch_loss", 1.0, sync_dist=True)


class StopsOnOneRank(Regressor):
    def on_train_batch_end(self, outputs, batch, index):
        self.trainer.should_stop = self.global_rank == 0 and index == 2


def fit(model, strategy, devices=2, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=devices, strategy=strategy, max_epochs=2, **quiet, **options)
    data = torch.randn(32, 4)
    trainer.fit(model, DataLoader(data, batch_size=4), DataLoader(data[:8], batch_size=2))


if __name__ == "__main__":
    strategy, scenario = sys.argv[1:]
    lightning.seed_everything(0)
    if scenario == "healthy":
        fit(Regressor(), strategy, accumulate_grad_batches=2)
        fit(ByHand(), strategy)
        for kind in (Adversarial, SkipsHead, SkipsHeadByHand):
            fit(kind(), f"{strategy}_find_unused_parameters_true")
    elif scenario == "StopsOnOneRank":
        fit(StopsOnOneRank(), strategy, devices=3)
    else:
        fit(globals()[scenario](), strategy)
