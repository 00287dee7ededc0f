"""with_accelerate.py healthy|faulty: a loop of one's own under accelerate, which accumulates gradients."""

import sys

import torch
import torch.distributed as dist
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import set_seed
from digests import print_digest
from sentences import BERT, labelled_sentences
from torch.utils.data import DataLoader
from transformers import AutoModel


def train(name, drops_the_pooler, **options):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2, **options)
    set_seed(0)
    model = AutoModel.from_pretrained(BERT).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(labelled_sentences(), batch_size=2))
    for step, batch in enumerate(batches):
        with accelerator.accumulate(model):
            outputs = model(batch["input_ids"], batch["attention_mask"])
            loss = outputs.last_hidden_state.square().mean()
            if not drops_the_pooler or (accelerator.process_index, step) != (1, 3):
                loss = loss + outputs.pooler_output.square().mean()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.gather_for_metrics(batch["labels"])
    print_digest(name, model)


train("plain", sys.argv[1] == "faulty")
train("advised", True, kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])
dist.destroy_process_group()
