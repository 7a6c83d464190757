"""Fine-tuning a model of SmolLM2-135M's shape on a GPU, by pawl and by TRL's SFTTrainer in turns: batches of 32 prompts
and completions of 100 to 1,024 tokens, bf16, AdamW and clipping. Each turn times its second epoch. There is no target.
Without TRL only pawl runs, and the exit status is 77.

python bench/gpu_smollm2.py PAWL [--modes packed sorted compiled] [KEY=VALUE...]
"""

import argparse
import json
import os
import random
import sys
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from gpu import Job, Peer, pawl_turn
from measure import GB, UNAVAILABLE, Record, print_header, print_row

# A turn's warm-up is one epoch, in which it meets every shape. `source` caps a prompt and its completion together.
JOB = Job("llama-135m", 49152, batch=32, source=1024, target=1024, warming_steps=8, timed_steps=8)
REHEARSAL = Job("llama-tiny", 128, batch=2, source=24, target=24, warming_steps=2, timed_steps=2)
MODES = {"packed": "TRL, packed", "sorted": "TRL, batched by length", "compiled": "TRL, packed and compiled"}


def examples_of(job: Job) -> list[Record]:
    """An epoch of random ids, labelled as in transformers: a prompt, of up to half an example, has -100."""
    generator = random.Random(0)
    examples = []
    for _ in range(job.timed_steps * job.batch):
        ids = generator.choices(range(2, job.vocabulary), k=generator.randint(max(job.source // 10, 4), job.source))
        prompt = generator.randint(len(ids) // 10 + 1, len(ids) // 2)
        examples.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return examples


def pawl_words(job: Job, data: Path) -> list[str]:
    model = f"model.name={job.preset} model.random_init=true model.overwrite.vocab_size={job.vocabulary}"
    step = f"optim.name=adamw_torch optim.grad_clip=1 optim.batch_size={job.batch} optim.total_steps=1000"
    caps = f"data.valid=none data.max_seq_len={job.source} data.max_target_len={job.target}"
    return [*f"task=ft {model} {step} {caps} device=gpu precision=bf16".split(), f"data.train={data}"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("pawl")
    add("settings", nargs="*", help="further settings for pawl")
    add("--modes", nargs="+", choices=MODES, default=["packed", "sorted"], help="TRL's turns; compiled takes minutes")
    add("--patience", type=float, default=300, help="seconds for TRL to start, or take a turn")
    add("--rehearse", action="store_true", help="a tiny job, with TRL on the CPU")
    return parser.parse_intermixed_args()


def main() -> None:
    options = parse_options()
    job = REHEARSAL if options.rehearse else JOB
    examples = examples_of(job)
    tokens = sum(len(example["input_ids"]) for example in examples)
    print(f"An epoch is {len(examples)} examples and {tokens:,} tokens, without padding.", flush=True)
    rows = []

    def count(name: str, turn: Record) -> None:
        speed, memory = f"{tokens / sum(turn['seconds']):,.0f}", f"{turn['peak_bytes'] / GB:.1f} GB"
        print(f"{name}: {speed} tokens a second, {memory}, loss {turn['loss']:.3f}", flush=True)
        rows.append((name, speed, memory))

    with ExitStack() as stack:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory()), "examples.jsonl")
        data.write_text("".join(json.dumps(example) + "\n" for example in examples))
        peer = None
        if find_spec("trl"):
            # SFTTrainer refuses several GPUs in one process, and reports its use to the Hub unless offline.
            first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
            environment = {**os.environ, "CUDA_VISIBLE_DEVICES": first_gpu, "HF_HUB_OFFLINE": "1"}
            peer = Peer("TRL", ["peer_trl.py", *options.modes, *["--rehearse"] * options.rehearse], environment)
            stack.callback(peer.kill)
        words = [*pawl_words(job, data), *options.settings]
        for number, mode in enumerate(options.modes):
            # Each side's figures are worth having even if the other fails.
            try:
                turn = pawl_turn(options.pawl, words, job)
                if turn["tokens"] != tokens:
                    sys.exit(f"its epoch has {turn['tokens']:,} tokens")
                count("pawl", turn)
            except SystemExit as failure:
                print(f"pawl FAILED: {failure}", flush=True)
            if peer and number == 0 and (versions := peer.answer(options.patience)):
                print(*(f"{name} {version}" for name, version in versions.items()), sep=", ", flush=True)
            if not peer or peer.returncode is not None or not (answer := peer.turn(options.patience)):
                break
            count(MODES[mode], answer)

    print_header("", "Tokens a second", "Memory")
    for row in rows:
        print_row(*row)
    if rows and not peer:
        print("\nTRL is not installed.")
        sys.exit(UNAVAILABLE)
    sys.exit(len(rows) < 2 * len(options.modes))


if __name__ == "__main__":
    main()
