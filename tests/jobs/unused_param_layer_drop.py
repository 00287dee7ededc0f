import random

import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Encoder(nn.Module):
    def __init__(self, rng, depth=3, keep=0.95):
        super().__init__()
        self.rng, self.keep = rng, keep
        self.blocks = nn.ModuleList(nn.Linear(16, 16) for _ in range(depth))
        self.proj = nn.Linear(16, 4)

    def forward(self, x):
        for block in self.blocks:
            if not self.training or self.rng.random() < self.keep:
                x = x + torch.tanh(block(x))  # origin
        return self.proj(x)


def main():
    start()
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    model = DDP(Encoder(random.Random(42 + rank)), bucket_cap_mb=0.0002)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(8):
        loss = F.mse_loss(model(torch.randn(8, 16)), torch.randn(8, 4))
        opt.zero_grad()
        loss.backward()  # waiting
        opt.step()
        losses = [torch.zeros(()) for _ in range(world)]
        dist.all_gather(losses, loss.detach())  # culprit
        if rank == 0:
            print(f"step {step} loss {torch.stack(losses).mean():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
