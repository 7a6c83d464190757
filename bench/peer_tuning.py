"""Fine-tuning in PyTorch and transformers on the very batches that pawl is given."""

from typing import Any

import torch
from measure import BUILD, Record, first_steps, records_of
from transformers import T5ForConditionalGeneration

BATCH_SIZE = 8

Example = dict[str, Any]


def recipe(model: str, rate: float, threads: int) -> list[str]:
    """The settings under which pawl does what a Tuner does."""
    optimizer = ["optim.name=adamw_torch", f"optim.base_lr={rate}", f"optim.batch_size={BATCH_SIZE}"]
    optimizer += ["optim.lr_scheduler=constant", "optim.warmup_steps=0", "optim.grad_clip=0"]
    return [
        "task=ft",
        f"model.name={model}",
        "model.overwrite.dropout_rate=0",
        *optimizer,
        "precision=fp32",
        f"threads={threads}",
    ]


def batches_of(split: str, count: int, words: list[str]) -> list[list[Example]]:
    return records_of(BUILD / "print_pairs", split, count, *words)


def pawl_steps(words: list[str], count: int) -> list[Record]:
    """The records of the first steps of fine-tuning in pawl."""
    with first_steps(count, [*words, "precision=fp32", "eval.steps=0", "optim.total_steps=1000"]) as records:
        return records


def padded(examples: list[Example], side: str, filler: int) -> Any:
    longest = max(len(example[side]) for example in examples)
    return torch.tensor([example[side] + [filler] * (longest - len(example[side])) for example in examples])


def sources_of(examples: list[Example]) -> dict[str, Any]:
    ids = padded(examples, "source", -1)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def by_length(examples: list[Example], size: int) -> list[list[Example]]:
    ordered = sorted(examples, key=lambda example: len(example["source"]))
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


class Tuner:
    def __init__(self, name: str, rate: float) -> None:
        self.model: Any = T5ForConditionalGeneration.from_pretrained(name, dropout_rate=0.0, dtype=torch.float32)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), rate, weight_decay=0, fused=True)

    def step(self, batch: list[Example], at_once: int = BATCH_SIZE) -> float:
        """One update. Fewer examples `at_once` give the same one with less padding."""
        tokens, total = sum(len(example["target"]) for example in batch), 0.0
        for part in by_length(batch, at_once):
            labels = padded(part, "target", -100)
            loss = self.model(**sources_of(part), labels=labels, use_cache=False).loss * (labels >= 0).sum() / tokens
            loss.backward()
            total += loss.item()
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        return total
