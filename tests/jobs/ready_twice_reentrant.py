import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint


class BiEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.EmbeddingBag(50, 16)
        self.tower = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def encode(self, tokens):
        return checkpoint(self.tower, self.embed(tokens), use_reentrant=True)

    def forward(self, queries, passages):
        return self.encode(queries) @ self.encode(passages).t()


def main():
    start()
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DDP(BiEncoder())
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(6):
        scores = model(torch.randint(50, (4, 5)), torch.randint(50, (4, 9)))  # origin
        loss = F.cross_entropy(scores, torch.arange(4))
        opt.zero_grad()
        loss.backward()  # culprit
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
