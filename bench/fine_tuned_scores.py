"""Fine-tunes t5-small on QNLI and on Natural Instructions, in pawl and in PyTorch, and scores both before and after.
For each seed the two get the same batches. PyTorch's model decodes in transformers and is scored by rouge-score. It
exits 1 if pawl's mean is further from PyTorch's than PyTorch's seeds are from each other, or if either learns nothing.

t5-small was trained on QNLI under T5's own prefix, so here the question is put in words that it has not seen.

python bench/fine_tuned_scores.py [--seeds 3] [--qnli-steps 24] [--instruction-steps 16] [--threads N]
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from measure import BUILD, DATA, PAWL, add_threads_option, print_header, print_row, print_verdicts, records_of
from peer_tuning import BATCH_SIZE, Example, Tuner, batches_of, by_length, recipe, sources_of
from rouge_score.rouge_scorer import RougeScorer
from transformers import AutoTokenizer

ROUGE = RougeScorer(["rougeL"], use_stemmer=True)
QNLI_TEMPLATE = "Does the text answer the question? Question: {question} Text: {sentence}"


def rouge_l(prediction: str, references: list[str]) -> float:
    return float(ROUGE.score_multi(references, prediction)["rougeL"].fmeasure)


def accuracy(prediction: str, references: list[str]) -> float:
    return float(prediction.strip() in references)


@dataclass
class Job:
    name: str
    words: list[str]
    steps: int
    longest_answer: int
    metric: str
    score: Callable[[str, list[str]], float]


class Contest:
    def __init__(self, job: Job, options: argparse.Namespace) -> None:
        self.job, self.model, self.rate = job, options.model, options.rate
        self.words = [*recipe(self.model, self.rate, options.threads), *job.words]
        self.words.append(f"data.max_target_len={job.longest_answer}")
        self.held_out_batches = options.held_out // BATCH_SIZE
        self.held_out = [one for batch in batches_of("valid", self.held_out_batches, self.words) for one in batch]

    def pawl(self, *words: str) -> dict[str, float]:
        return dict(records_of(PAWL, "train", "--json", *self.words, *words)[-1])

    def our_score(self, seed: int | None) -> float:
        """Without a seed, of the model as it was."""
        scoring = ["predict_only=true", f"eval.steps={self.held_out_batches}", f"eval.metrics={self.job.metric}"]
        if seed is None:
            return self.pawl(*scoring)[self.job.metric]
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            self.pawl(f"seed={seed}", f"optim.total_steps={self.job.steps}", "eval.steps=0", f"out={folder}/run")
            return self.pawl(*scoring, f"model.name={folder}/run/model")[self.job.metric]

    def their_score(self, seed: int | None) -> float:
        tuner = Tuner(self.model, self.rate)
        for batch in [] if seed is None else batches_of("train", self.job.steps, [*self.words, f"seed={seed}"]):
            tuner.step(batch, at_once=BATCH_SIZE // 2)
        tokenizer = AutoTokenizer.from_pretrained(self.model)

        def scores_of(part: list[Example]) -> list[float]:
            ids = tuner.model.generate(**sources_of(part), max_new_tokens=self.job.longest_answer, do_sample=False)
            texts = tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            return [self.job.score(text, example["references"]) for text, example in zip(texts, part, strict=True)]

        return 100 * statistics.mean(score for part in by_length(self.held_out, 20) for score in scores_of(part))

    def play(self, seeds: int) -> bool:
        ours: list[float] = []
        theirs: list[float] = []
        for seed in [None, *range(seeds)]:
            ours.append(self.our_score(seed))
            theirs.append(self.their_score(seed))
            print(f"{self.job.name}, seed {seed}: pawl {ours[-1]:.2f}, PyTorch {theirs[-1]:.2f}", file=sys.stderr)

        print(f"\n{self.job.name}: {self.job.metric} on {len(self.held_out)} examples; {self.job.steps} steps")
        print_header("", "Before", "After, by seed", "Mean")
        for name, (before, *after) in ("pawl", ours), ("PyTorch", theirs):
            each = ", ".join(f"{score:.1f}" for score in after)
            print_row(name, f"{before:.1f}", each, f"{statistics.mean(after):.1f}")
        gap = abs(statistics.mean(ours[1:]) - statistics.mean(theirs[1:]))
        spread = max(theirs[1:]) - min(theirs[1:])
        verdicts = {
            f"the means are {gap:.2f} apart, and PyTorch's seeds {spread:.2f}": round(gap, 6) <= spread,
            "every run ends above where it began": min(ours[1:]) > ours[0] and min(theirs[1:]) > theirs[0],
        }
        return print_verdicts(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="holds glue/QNLI and natural-instructions")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rate", type=float, default=5e-4)
    parser.add_argument("--held-out", type=int, default=120, help="examples that are scored")
    parser.add_argument("--qnli-steps", type=int, default=24, help="0 leaves QNLI out")
    parser.add_argument("--qnli-template", default=QNLI_TEMPLATE, help="qnli is T5's own")
    parser.add_argument("--instruction-steps", type=int, default=16, help="0 leaves Natural Instructions out")
    parser.add_argument("--demonstrations", type=int, default=0, help="in each prompt; nanoT5 has 2")
    parser.add_argument("--longest-answer", type=int, default=32, help="in tokens; nanoT5 has 128")
    add_threads_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    qnli = [f"data.train={options.data}/glue/QNLI", f"data.template={options.qnli_template}"]
    tasks = [f"data.data_dir={options.data}/natural-instructions", f"data.num_pos_examples={options.demonstrations}"]
    jobs = [
        Job("QNLI", qnli, options.qnli_steps, 8, "label_accuracy", accuracy),
        Job("Natural Instructions", tasks, options.instruction_steps, options.longest_answer, "rougeL", rouge_l),
    ]
    results = [Contest(job, options).play(options.seeds) for job in jobs if job.steps > 0]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
