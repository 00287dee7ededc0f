import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.side_head = nn.Conv2d(4, 3, 1)
        self.main_head = nn.Conv2d(4, 3, 3, padding=1)

    def forward(self, images):
        feats = F.relu(self.stem(images))
        return {"masks": self.main_head(feats), "coarse_logits": self.side_head(feats)}


def main():
    start()
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DDP(Segmenter())
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(6):
        out = model(torch.randn(2, 3, 8, 8))  # origin
        loss = F.cross_entropy(out["masks"], torch.randint(3, (2, 8, 8)))
        opt.zero_grad()
        loss.backward()  # culprit
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
