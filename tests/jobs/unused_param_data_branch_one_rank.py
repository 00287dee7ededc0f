import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

OBJECTS_PER_BATCH = [2, 1, 3, 2, 1, 4, 2, 0, 1, 2, 3, 1]


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(12, 16)
        self.cls_head = nn.Linear(16, 2)
        self.box_head = nn.Linear(16, 4)

    def forward(self, regions, labels, boxes):
        feats = F.relu(self.backbone(regions))
        loss = F.cross_entropy(self.cls_head(feats), labels)
        positive = labels > 0
        if positive.any():
            loss = loss + F.smooth_l1_loss(self.box_head(feats[positive]), boxes[positive])  # origin
        return loss


def main():
    start()
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    model = DDP(Detector())
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step, count in enumerate(OBJECTS_PER_BATCH[rank::world]):
        labels = (torch.arange(8) < count).long()
        loss = model(torch.randn(8, 12), labels, torch.rand(8, 4))
        opt.zero_grad()
        loss.backward()  # culprit, waiting
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
