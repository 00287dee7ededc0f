import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Prediction:
    def __init__(self, mean, log_std):
        self.mean, self.log_std = mean, log_std

    def nll(self, target):
        return (0.5 * ((target - self.mean) / self.log_std.exp()) ** 2 + self.log_std).mean()


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(10, 16)
        self.loc = nn.Linear(16, 1)
        self.scale = nn.Linear(16, 1)

    def forward(self, history):
        hidden = F.relu(self.body(history))
        return Prediction(self.loc(hidden), self.scale(hidden))


def main():
    start()
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DDP(Forecaster(), find_unused_parameters=True)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(6):
        loss = model(torch.randn(8, 10)).nll(torch.randn(8, 1))  # origin
        opt.zero_grad()
        loss.backward()  # culprit
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
