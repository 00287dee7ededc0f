import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Adapter(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(10, 16)
        self.label_head = nn.Linear(16, 4)
        self.domain_head = nn.Linear(16, 2)

    def forward(self, x):
        feats = F.relu(self.trunk(x))
        return self.label_head(feats), self.domain_head(feats)


def main():
    start()
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DDP(Adapter(), find_unused_parameters=True)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(6):
        labels, _domains = model(torch.randn(8, 10))  # origin
        loss = F.cross_entropy(labels, torch.randint(4, (8,)))
        opt.zero_grad()
        loss.backward()
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
