"""SmolLM2-135M in q8_0, in pawl and llama.cpp by turns: reading a prompt of 512 tokens, and greedy decoding of 128.
llama-bench times the model alone, in its fastest mode; pawl is timed from the prompt's text to the answer's ids. It
exits 1 if a target is missed.

conda-forge's llama.cpp uses no AVX, which flatters pawl, so the verdicts name the peer's instruction set. For a figure
worth quoting, point --programs at a build for this processor.

python bench/llama_cpp_speed.py [--rounds 3] [--threads N] [--programs FOLDER] [--model HUB_ID]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from generation import pawl_turn, read_bandwidth
from measure import (
    PAWL,
    UNAVAILABLE,
    Process,
    Verdicts,
    add_threads_option,
    conclude,
    output_of,
    print_header,
    print_row,
    records_of,
    speed_verdict,
    with_range,
)

PROMPT_TOKENS, NEW_TOKENS = 512, 128
TARGET_SPEED, TARGET_BANDWIDTH_SHARE = 1.25, 0.8


def pawl_rate(options: argparse.Namespace, prompt_tokens: int, new_tokens: int) -> float:
    words = [options.model, "dtype=q8_0", "device=cpu", f"threads={options.threads}", "generate.template=none"]
    words += [f"generate.{limit}_new_tokens={new_tokens}" for limit in ("min", "max")]
    seconds, answers = pawl_turn([" the" * prompt_tokens] * 2, words, batch=1)
    assert [len(ids) for ids in answers] == [new_tokens] * 2
    return 2 * max(prompt_tokens, new_tokens) / seconds


def llama_cpp_rate(options: argparse.Namespace, gguf: Path, prompt_tokens: int, new_tokens: int) -> tuple[float, int]:
    """Tokens a second with or without flash attention, whichever is faster, and the bytes of the weights."""
    work = ["-p", prompt_tokens, "-n", 0] if new_tokens == 1 else ["-p", 0, "-n", new_tokens]
    command = [options.programs / "llama-bench", "-m", gguf, "-t", options.threads, "-r", 1, "-o", "jsonl"]
    modes = records_of(*command, *work, "-fa", "0,1")
    return max(mode["avg_ts"] for mode in modes), modes[0]["model_size"]


def llama_cpp_instruction_set(programs: Path, gguf: Path) -> str:
    command = [programs / "llama-completion", "-m", gguf, "-p", "a", "-n", 1, "-no-cnv", "-t", 1]
    with Process(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        log = process.communicate()[1]
    return next((name for name in ("AVX512", "AVX2", "NEON", "SSE3") if f" {name} = 1" in log), "unknown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--programs", type=Path, default=Path.home() / ".cache/pawl/llama.cpp/bin")
    add_threads_option(parser)
    options = parser.parse_args()
    if not (options.programs / "llama-bench").exists():
        print("llama.cpp is not installed; scripts/python-env installs it with micromamba", file=sys.stderr)
        sys.exit(UNAVAILABLE)

    print_header("Work", "pawl, tokens a second (range)", "llama.cpp")
    verdicts: Verdicts = {}
    with tempfile.TemporaryDirectory() as folder:
        gguf = Path(folder) / "model.gguf"
        output_of(PAWL, "convert", options.model, gguf, "dtype=q8_0")
        peer = f"llama.cpp ({llama_cpp_instruction_set(options.programs, gguf)})"
        for work, lengths in {"prompt": (PROMPT_TOKENS, 1), "decoding": (1, NEW_TOKENS)}.items():
            ours, theirs, bandwidths = [], [], []
            for _ in range(options.rounds):
                ours.append(pawl_rate(options, *lengths))
                rate, weight_bytes = llama_cpp_rate(options, gguf, *lengths)
                theirs.append(rate)
                bandwidths.append(read_bandwidth(weight_bytes, options.threads))
            print_row(work, with_range(ours, ".0f"), with_range(theirs, ".0f"))
            ratio = statistics.median(ours) / statistics.median(theirs)
            verdicts |= speed_verdict(ratio, f"{peer}, {work}", TARGET_SPEED)

    bandwidth = statistics.median(bandwidths)
    share = statistics.median(ours) * weight_bytes / bandwidth
    claim = f"decoding reads the weights at {share:.0%} of {bandwidth / 1e9:.1f} GB/s"
    conclude(verdicts | {f"{claim} (target {TARGET_BANDWIDTH_SHARE:.0%})": share >= TARGET_BANDWIDTH_SHARE})


if __name__ == "__main__":
    main()
