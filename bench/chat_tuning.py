"""Fine-tuning SmolLM2-135M-Instruct on conversations of unequal lengths, whole and with LoRA, in pawl and in TRL's
SFTTrainer. Both get the same batches and recipe, in the precision that pawl chooses for this processor. TRL first tries
each of its ways to lay out a batch, and keeps the fastest. It exits 1 if a target is missed.

Without --chats, the conversations are made of Natural Instructions: a task's definition, and one to four instances.

python bench/chat_tuning.py [--chats FILE] [--steps 5] [--modes unpadded padded packed compiled] [--threads N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import yaml
from measure import (
    BUILD,
    DATA,
    GB,
    HERE,
    PAWL,
    Process,
    Record,
    Verdicts,
    add_threads_option,
    conclude,
    print_header,
    print_row,
    records_of,
    speed_verdict,
)

TARGET_SPEED, TARGET_MEMORY = 2, 0.5
LOSS_TOLERANCE = 0.01  # relative: bf16 rounds differently in the two, and their adapters start from different draws
HELD_OUT_BATCHES, LENGTH = 2, 512
RECIPES = {"whole": {"rate": 1e-4, "rank": 0}, "LoRA": {"rate": 1e-3, "rank": 16}}


def write_conversations(path: Path) -> None:
    random = Random(0)
    with path.open("w") as file:
        for task_file in sorted((DATA / "natural-instructions/tasks").glob("*.json")):
            task = json.loads(task_file.read_text())
            instances = iter(task["Instances"])
            for _ in range(10):
                messages = [{"role": "system", "content": task["Definition"][0]}]
                for _, instance in zip(range(random.randint(1, 4)), instances, strict=False):
                    messages.append({"role": "user", "content": instance["input"]})
                    messages.append({"role": "assistant", "content": instance["output"][0]})
                print(json.dumps({"messages": messages}), file=file)


def labelled(example: Record) -> Record:
    """In transformers' layout. pawl stores a token that is read but not learnt as -101 - id."""
    ids = example["source"] + [token if token >= 0 else -101 - token for token in example["target"]]
    return {"input_ids": ids, "labels": [-100] * len(example["source"]) + [max(t, -100) for t in example["target"]]}


def with_peak(*command: object) -> tuple[str, int]:
    with Process(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        return process.stdout.read(), process.wait_for_peak_bytes()


def run_pawl(words: list[str], recipe: Record, steps: int, folder: Path) -> Record:
    optimizer = f"name=adamw_torch base_lr={recipe['rate']} lr_scheduler=constant weight_decay=0"
    words = [*words, *(f"optim.{word}" for word in f"{optimizer} grad_clip=1 total_steps={steps}".split())]
    if recipe["rank"]:
        words += [f"lora.rank={recipe['rank']}", f"lora.alpha={recipe['rank']}", "lora.targets=all-linear"]
    _, peak = with_peak(PAWL, "train", *words, f"eval.every_steps={steps}", "checkpoint.final=last", f"out={folder}")
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    losses = [record["loss"] for record in records if record["split"] == "eval"]
    return {
        "seconds": [record["seconds_per_step"] for record in records if record["split"] == "train"],
        "first_loss": losses[0],
        "loss": losses[-1],
        "peak": peak,
        "precision": yaml.safe_load((folder / "config.yaml").read_text())["precision"],
    }


def run_trl(job: Record, folder: Path) -> Record:
    (folder / "job.json").write_text(json.dumps(job))
    output, peak = with_peak(sys.executable, HERE / "peer_sft.py", folder / "job.json")
    result: Record = json.loads(output.splitlines()[-1])
    return result | {"peak": peak}


def report(name: str, tokens: int, ours: Record, theirs: Record) -> Verdicts:
    """`tokens` are those of all steps but the first, which is not timed."""
    speeds = [tokens / sum(result["seconds"][1:]) for result in (ours, theirs)]
    for side, speed, result in zip(("pawl", f"TRL, {theirs['mode']}"), speeds, (ours, theirs), strict=True):
        loss = f"{ours['first_loss']:.3f} to {result['loss']:.3f}"
        print_row(name, side, ours["precision"], f"{speed:.0f}", f"{result['peak'] / GB:.2f}", loss)
    memory, loss_ratio = ours["peak"] / theirs["peak"], ours["loss"] / theirs["loss"]
    return speed_verdict(speeds[0] / speeds[1], f"TRL, {name}", TARGET_SPEED) | {
        f"{memory:.2f} of TRL's memory, {name} (target {TARGET_MEMORY})": memory <= TARGET_MEMORY,
        f"{loss_ratio:.3f} of TRL's held-out loss, {name}": loss_ratio <= 1 + LOSS_TOLERANCE,
    }


def compare(options: argparse.Namespace, folder: Path) -> Verdicts:
    if not options.chats:
        write_conversations(folder / "chats.jsonl")
    words = ["task=ft", f"model.name={options.model}", f"data.train={options.chats or folder / 'chats.jsonl'}"]
    words += [f"data.valid={HELD_OUT_BATCHES * options.batch}", f"optim.batch_size={options.batch}"]
    words += [f"data.max_seq_len={LENGTH}", f"data.max_target_len={LENGTH}", f"threads={options.threads}"]
    train, held_out = (
        [labelled(example) for batch in records_of(BUILD / "print_pairs", split, count, *words) for example in batch]
        for split, count in (("train", options.steps), ("valid", HELD_OUT_BATCHES))
    )
    lengths = [len(example["input_ids"]) for example in train]
    print(f"{len(train)} conversations of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all")
    job = {"model": options.model, "threads": options.threads, "batch": options.batch, "modes": options.modes}
    results = {}
    for name, recipe in RECIPES.items():
        ours = run_pawl(words, recipe, options.steps, folder / name)
        job |= recipe | {"bf16": ours["precision"] == "bf16"}
        if len(job["modes"]) > 1:  # in a process of its own, so that a slower mode's memory does not count
            job["modes"] = [run_trl(job | {"train": train[: 2 * options.batch], "held_out": []}, folder)["mode"]]
        results[name] = ours, run_trl(job | {"train": train, "held_out": held_out}, folder)
    print_header("Training", "Trainer", "Precision", "Tokens/s", "Peak memory, GB", "Held-out loss")
    tokens = sum(lengths[options.batch :])
    return {claim: met for name, pair in results.items() for claim, met in report(name, tokens, *pair).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=Path)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--modes", nargs="+", default=["unpadded", "padded", "packed"], help="`compiled` takes minutes")
    add_threads_option(parser)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # SFTTrainer would report its use to the hub
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        verdicts = compare(parser.parse_args(), Path(folder))
    conclude(verdicts)


if __name__ == "__main__":
    main()
