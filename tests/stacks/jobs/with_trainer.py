"""with_trainer.py SCENARIO: Hugging Face's Trainer. It looks for unused parameters unless it is told not to."""

import sys

import torch.distributed as dist
from digests import print_digest
from sentences import BERT, labelled_sentences
from torch import nn
from torch.nn.functional import cross_entropy
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


class FirstToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = AutoModel.from_pretrained(BERT)
        self.head = nn.Linear(self.bert.config.hidden_size, 2)

    def forward(self, input_ids, attention_mask, labels):
        hidden = self.bert(input_ids, attention_mask).last_hidden_state
        return {"loss": cross_entropy(self.head(hidden[:, 0]), labels)}


class EmbeddingTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(inputs["input_ids"], inputs["attention_mask"])
        return outputs.last_hidden_state.mean(1).square().mean()


def mean_square(outputs, labels, num_items_in_batch=None):
    return outputs.last_hidden_state.square().mean()


def build(model, kind=Trainer, compute_loss_func=None, **options):
    arguments = TrainingArguments(
        "checkpoints",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        per_device_train_batch_size=2,
        **{"max_steps": 2, "save_strategy": "no", **options},
    )
    return kind(
        model, arguments, train_dataset=sentences, eval_dataset=sentences[:6], compute_loss_func=compute_loss_func
    )


def healthy():
    model = AutoModelForSequenceClassification.from_pretrained(BERT)
    periodic = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 3}
    trainer = build(
        model, max_steps=3, gradient_accumulation_steps=2, logging_steps=1, save_only_model=True, **periodic
    )
    trainer.train()
    trainer.predict(sentences[:5])
    print_digest("classifier", model)

    # The advice for the two faults below, applied.
    build(model := FirstToken(), ddp_find_unused_parameters=True).train()
    print_digest("searched", model)
    model = AutoModel.from_pretrained(BERT)
    model.pooler.requires_grad_(False)
    build(model, EmbeddingTrainer, ddp_find_unused_parameters=False).train()
    print_digest("frozen", model)


def pooler_unused():
    trainer = build(FirstToken(), ddp_find_unused_parameters=False)
    trainer.train()


def field_left_out():
    trainer = build(AutoModel.from_pretrained(BERT), EmbeddingTrainer, ddp_find_unused_parameters=False)
    trainer.train()


def field_never_trains():
    trainer = build(AutoModel.from_pretrained(BERT), compute_loss_func=mean_square)
    trainer.train()


def evaluates_on_one_rank():
    trainer = build(AutoModelForSequenceClassification.from_pretrained(BERT), max_steps=1)
    trainer.train()
    if trainer.is_world_process_zero():
        trainer.evaluate()
    trainer.accelerator.wait_for_everyone()


class StopsOnRankZero(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = state.is_world_process_zero and state.global_step == 2


def stops_on_one_rank():
    trainer = build(FirstToken(), max_steps=5)
    trainer.add_callback(StopsOnRankZero())
    trainer.train()


set_seed(0)
sentences = labelled_sentences()
globals()[sys.argv[1]]()
dist.destroy_process_group()
