from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


@dataclass
class PolicyOutput:
    action_logits: torch.Tensor
    state_values: torch.Tensor


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.torso = nn.Linear(6, 16)
        self.actor = nn.Linear(16, 3)
        self.critic = nn.Linear(16, 1)

    def forward(self, obs):
        hidden = torch.tanh(self.torso(obs))
        return PolicyOutput(self.actor(hidden), self.critic(hidden).squeeze(-1))


def main():
    start()
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DDP(Policy(), find_unused_parameters=True)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(6):
        out = model(torch.randn(8, 6))  # origin
        advantage = (torch.randn(8) - out.state_values).detach()
        nll = F.cross_entropy(out.action_logits, torch.randint(3, (8,)), reduction="none")
        loss = (nll * advantage).mean()
        opt.zero_grad()
        loss.backward()  # culprit
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
