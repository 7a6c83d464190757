"""One GPT-2 124M training step (batch 4, 1,024 tokens, fp32), in pawl and in PyTorch by turns. Run it on an idle
machine with 14 GB of memory. It exits 1 if the target is missed.

python bench/gpt2.py TEXT [--rounds 3] [--threads N] [--compiled]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from measure import add_threads_option, conclude, first_steps, print_header, print_row, speed_verdict, with_range
from transformers import GPT2Config, GPT2LMHeadModel

BATCH = 4
VOCABULARY = 50304  # GPT-2's, padded as pawl pads a preset's
TARGET_SPEED = 1.5


def pytorch_stepper(layers: int, length: int, compiled: bool) -> Callable[[], float]:
    """A function that takes one step, with fused attention and a fused optimizer, and returns its seconds."""
    config = GPT2Config(vocab_size=VOCABULARY, n_layer=layers, embd_pdrop=0.0, attn_pdrop=0.0, resid_pdrop=0.0)
    model = GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, weight_decay=0.0, fused=True)

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        logits = model(rows[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    forward = torch.compile(loss_of) if compiled else loss_of

    def step() -> float:
        rows = torch.randint(VOCABULARY, (BATCH, length + 1))
        started = time.perf_counter()
        forward(rows).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - started

    return step


def pawl_step(words: list[str]) -> float:
    """The seconds of a run's second step."""
    fixed = f"model.name=gpt2-124m optim.batch_size={BATCH} precision=fp32 data.valid=none"
    with first_steps(2, [*fixed.split(), *words]) as records:
        return float(records[-1]["seconds_per_step"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--rounds", type=int, default=3)
    add_threads_option(parser)
    parser.add_argument("--compiled", action="store_true", help="use torch.compile, which takes some minutes")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--length", type=int, default=1024)
    options = parser.parse_args()
    words = [
        f"data.train={options.text}",
        f"data.input_length={options.length}",
        "model.tokenizer=openai-community/gpt2",
        f"model.overwrite.n_layer={options.layers}",
        f"threads={options.threads}",
    ]

    torch.set_num_threads(options.threads)
    pytorch_step = pytorch_stepper(options.layers, options.length, options.compiled)
    pytorch_step()
    ours, theirs = zip(*((pawl_step(words), pytorch_step()) for _ in range(options.rounds)), strict=True)

    print_header("", "Seconds a step (range)", "Tokens a second")
    for name, steps in (("pawl", ours), (f"PyTorch, {'compiled' if options.compiled else 'eager'}", theirs)):
        print_row(name, with_range(steps, ".2f"), f"{BATCH * options.length / statistics.median(steps):.0f}")
    conclude(speed_verdict(statistics.median(theirs) / statistics.median(ours), "PyTorch", TARGET_SPEED))


if __name__ == "__main__":
    main()
