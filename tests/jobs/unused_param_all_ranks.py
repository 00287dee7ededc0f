import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Tagger(nn.Module):
    def __init__(self, vocab=50, width=16, tags=5):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.mixer = nn.Linear(width, width)
        self.pooler = nn.Linear(width, width)  # origin
        self.classifier = nn.Linear(width, tags)

    def forward(self, tokens):
        return self.classifier(F.gelu(self.mixer(self.embed(tokens))))


def main():
    start()
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DDP(Tagger())
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(6):
        tokens = torch.randint(50, (4, 7))
        logits = model(tokens)
        loss = F.cross_entropy(logits.flatten(0, 1), tokens.flatten() % 5)
        opt.zero_grad()
        loss.backward()  # culprit
        opt.step()
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
