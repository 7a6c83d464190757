"""Fine-tuning TAPAS in PyTorch and transformers, on the encodings that pawl makes."""

from pathlib import Path
from typing import Any

import torch
from measure import BUILD, DATA, records_of
from peer_tuning import Example
from transformers import TapasForQuestionAnswering

QUESTIONS = DATA / "tables" / "wtq-sqa-format"


def encoded(model: Path, questions: Path, length: int) -> list[Example]:
    """One for each question. One that does not fit has no input_ids."""
    return records_of(BUILD / "print_tables", model, "transformers", length, "print", questions)


def keeps_its_answer(example: Example) -> bool:
    places = {(types[2] - 1, types[1] - 1) for types in example.get("token_type_ids", [])}
    return bool(places) and all(tuple(cell) in places for cell in example["cells"])


def write_subset(source: Path, examples: list[Example], folder: Path) -> Path:
    """The lines of these examples, as a file in `folder`, beside the tables."""
    lines = source.read_text().split("\n")
    if not (folder / "table_csv").exists():
        (folder / "table_csv").symlink_to(source.parent.resolve() / "table_csv")
    (folder / source.name).write_text("\n".join([lines[0], *(lines[example["line"] - 1] for example in examples), ""]))
    return folder / source.name


def padded(batch: list[Example], *keys: str) -> dict[str, Any]:
    columns = {key: [torch.tensor(example[key]) for example in batch] for key in ("input_ids", "token_type_ids", *keys)}
    columns["attention_mask"] = [torch.ones_like(ids) for ids in columns["input_ids"]]
    return {key: torch.nn.utils.rnn.pad_sequence(rows, batch_first=True) for key, rows in columns.items()}


class TableTuner:
    """BERT's optimizer is PyTorch's fused AdamW once its bias correction is undone."""

    def __init__(self, folder: Path) -> None:
        off = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        self.model: Any = TapasForQuestionAnswering.from_pretrained(folder, **off)
        groups: list[dict[str, Any]] = [{"params": [], "decay": 0.01}, {"params": [], "decay": 0.0}]
        for name, weight in self.model.named_parameters():
            groups["bias" in name or "LayerNorm" in name]["params"].append(weight)
        self.optimizer = torch.optim.AdamW(groups, fused=True)
        self.updates = 0

    def step(self, batch: list[Example], rate: float) -> float:
        loss = self.model(**padded(batch, "labels")).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.updates += 1
        spread = (1 - 0.999**self.updates) ** 0.5
        gain = (1 - 0.9**self.updates) / spread
        for group in self.optimizer.param_groups:
            group.update(lr=rate * gain, eps=1e-6 / spread, weight_decay=group["decay"] / gain)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        return float(loss.detach())
