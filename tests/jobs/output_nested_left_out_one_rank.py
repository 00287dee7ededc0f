import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

SOURCES = ["studio"] * 7 + ["street"] + ["studio"] * 7
ANNOTATIONS = {"studio": {"depth": 1, "normals": 3}, "street": {"depth": 1}}


class SceneNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(12, 16)
        self.depth_head = nn.Linear(16, 1)
        self.surface_head = nn.Linear(16, 3)

    def forward(self, pixels):
        feats = F.relu(self.encoder(pixels))
        preds = {"depth": self.depth_head(feats), "normals": self.surface_head(feats)}
        return {"preds": preds, "features": feats}


def main():
    start()
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    model = DDP(SceneNet())
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step, source in enumerate(SOURCES[rank::world]):
        targets = {task: torch.randn(8, dim) for task, dim in ANNOTATIONS[source].items()}
        out = model(torch.randn(8, 12))  # origin
        loss = sum(F.l1_loss(out["preds"][task], y) for task, y in targets.items())
        opt.zero_grad()
        loss.backward()  # waiting
        opt.step()
        dist.barrier()  # culprit
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
