"""chat_tuning.py's peer: TRL's SFTTrainer on the CPU. It trains in each of the job's modes, and prints the fastest.

python bench/peer_sft.py JOB.json
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, disable_progress_bars
from measure import Record
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.started = 0.0
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.started)


def layout(mode: str, batch: int) -> Record:
    """All of them make the same update."""
    one_by_one = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": batch}
    modes: dict[str, Record] = {
        "unpadded": one_by_one,
        "compiled": one_by_one | {"torch_compile": True},
        "padded": {"per_device_train_batch_size": batch},
        "packed": {"per_device_train_batch_size": batch, "padding_free": True},
    }
    return modes[mode]


def train(job: Record, mode: str, folder: Path) -> Record:
    config = SFTConfig(
        str(folder),
        **layout(mode, job["batch"]),
        train_sampling_strategy="sequential",
        max_length=None,
        num_train_epochs=1,
        use_cpu=True,
        bf16=job["bf16"],
        optim="adamw_torch_fused",
        learning_rate=job["rate"],
        lr_scheduler_type="constant",
        max_grad_norm=1.0,
        gradient_checkpointing=False,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    # Frozen weights stay in the 16 bits that they are stored in, as in pawl.
    dtype = torch.bfloat16 if job["rank"] and job["bf16"] else torch.float32
    lora = LoraConfig(r=job["rank"], lora_alpha=job["rank"], target_modules="all-linear") if job["rank"] else None
    timer = StepTimer()
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype),
        config,
        train_dataset=Dataset.from_list(job["train"]),
        processing_class=AutoTokenizer.from_pretrained(job["model"]),
        peft_config=lora,
        callbacks=[timer],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return {"mode": mode, "seconds": timer.seconds, "loss": held_out_loss(trainer.model, job["held_out"])}


@torch.no_grad()
def held_out_loss(model: Any, examples: list[Record]) -> float:
    """The mean over tokens, where Trainer.evaluate() would give that over batches."""
    total, count = 0.0, 0
    for example in examples:
        logits = model.eval()(torch.tensor([example["input_ids"]])).logits[0, :-1]
        labels = torch.tensor(example["labels"][1:])
        learnt = labels >= 0
        total += torch.nn.functional.cross_entropy(logits[learnt].float(), labels[learnt], reduction="sum").item()
        count += int(learnt.sum())
    return total / max(count, 1)


def main() -> None:
    path = Path(sys.argv[1])
    job = json.loads(path.read_text())
    disable_progress_bars()
    torch.set_num_threads(job["threads"])
    results = [train(job, mode, path.parent / "trl") for mode in job["modes"]]
    print(json.dumps(min(results, key=lambda result: sum(result["seconds"][1:]))))


if __name__ == "__main__":
    main()
