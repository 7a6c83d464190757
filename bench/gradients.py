"""How far each tensor's gradient is from fp32's, in bf16 and in int16, on pretrained weights and one batch of real
text. `precision=auto` may choose int16 only if it is at least as close as bf16, so this exits 1 where it is not.

python bench/gradients.py [--models NAME ...] [--threads N]
"""

import argparse
import gzip
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from measure import BUILD, DATA, PAWL, Verdicts, add_threads_option, conclude, output_of, print_header, print_row
from safetensors.numpy import load_file

TASKS = {"google/flan-t5-small": "pt", "openai-community/gpt2": "lm", "HuggingFaceTB/SmolLM2-135M-Instruct": "lm"}
Tensors = dict[str, Any]


def gradients(words: list[str], precision: str) -> Tensors:
    """After one step, Adam's first moment is the gradient times a constant."""
    with tempfile.TemporaryDirectory(dir=BUILD) as run:
        output_of(PAWL, "train", *words, f"precision={precision}", f"out={run}")
        state = load_file(f"{run}/checkpoints/step-1/optimizer.safetensors")
    return {name: tensor for name, tensor in state.items() if name.endswith(".exp_avg")}


def errors(found: Tensors, exact: Tensors) -> dict[str, float]:
    return {name: float(np.linalg.norm(found[name] - exact[name]) / np.linalg.norm(exact[name])) for name in exact}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    add_threads_option(parser)
    options = parser.parse_args()

    verdicts: Verdicts = {}
    print_header("Model", "Precision", "Median error", "Worst", "In")
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text.txt")
        text.write_bytes(gzip.decompress((DATA / "text/wiki-valid.txt.gz").read_bytes()))
        for model in options.models:
            words = [f"model.name={model}", f"task={TASKS[model]}", f"data.train={text}", "data.valid=none"]
            words += ["data.input_length=256", "optim.batch_size=3", "optim.name=adamw", "optim.grad_clip=0"]
            words += ["optim.total_steps=1", "model.random_init=false", "device=cpu", f"threads={options.threads}"]
            exact, figures = gradients(words, "fp32"), {}
            for precision in ("bf16", "int16"):
                found = errors(gradients(words, precision), exact)
                worst = max(found, key=found.__getitem__)
                figures[precision] = statistics.median(found.values()), found[worst]
                print_row(model, precision, *(f"{error:.2%}" for error in figures[precision]), worst)
            verdicts[f"on {model}, int16 is as close as bf16"] = all(np.less_equal(figures["int16"], figures["bf16"]))
    conclude(verdicts)


if __name__ == "__main__":
    main()
