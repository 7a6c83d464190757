"""Each family's loss and gradients at a realistic size, on a GPU, against PyTorch in float64 from the same weights and
batches. PyTorch's own error in the same precision is printed beside pawl's. It works in the current folder.

python gpu_full_size.py [--rehearse] MODEL...
"""

import argparse
import contextlib
import copy
import json
import math
import shutil
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import torch
import transformers
import yaml
from gpu_models import MODELS, shrunk
from harness import logged, pawl
from lm_reference import DenseLm
from safetensors.torch import load_file, save_file
from table_reference import write_rows
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

# A gradient is rounded some 500 times on its way through 24 layers and back, and the errors add up as a random walk:
# about 22 roundings. In fp32 the sums count too, of up to 2**16 terms, or 256 roundings each.
TOLERANCES = {"bf16": 32 * 2**-8, "fp32": 2048 * 2**-24}
# The loss is a mean over thousands of tokens, after the forward pass alone.
LOSS_TOLERANCES = {"bf16": 2**-8, "fp32": 128 * 2**-24}
# FlashAttention's own test: at most twice the error of a plain implementation in the same precision.
TIMES_PYTORCHS_ERROR = 2
# One plain step at a huge rate leaves the gradient, with all its digits, in the weights.
RATE = 2**30
STEP = f"optim.name=sgd optim.base_lr={RATE} optim.total_steps=1 optim.warmup_steps=0 optim.grad_clip=0".split()
STEP += ["optim.weight_decay=0", "data.valid=none", "model.name=start", "device=gpu"]


def padded(rows, filler, device):
    return pad_sequence([torch.tensor(row, device="cpu") for row in rows], True, filler).to(device)


def summed_cross_entropy(logits, labels):
    wide = torch.promote_types(logits.dtype, torch.float32)
    return cross_entropy(logits.flatten(0, 1).to(wide), labels.flatten(), reduction="sum")


class Pairs:
    """A batch of random ids. Subclasses say how a model is made and scored."""

    def __init__(self, config, lengths, folder):
        choices, ids = Random(0).choices, range(3, config["vocab_size"])
        self.examples = [{"input_ids": choices(ids, k=s), "labels": choices(ids, k=t)} for s, t in lengths]
        self.terms = sum(t for _, t in lengths)
        longest_source, longest_target = map(max, zip(*lengths, strict=True))
        self.at_once = max(self.TOKENS_AT_ONCE // (longest_source + longest_target), 1)
        Path(folder, "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in self.examples))
        self.words = ["task=ft", f"data.train={folder}/pairs.jsonl"]
        self.words += [f"data.max_seq_len={longest_source}", f"data.max_target_len={longest_target}"]


class EncoderDecoder(Pairs):
    TOKENS_AT_ONCE = 5120  # in PyTorch, whose attention keeps every score

    @staticmethod
    def fresh_model(config):
        loaded = transformers.AutoConfig.for_model(**config)
        model = transformers.AutoModelForSeq2SeqLM.from_config(loaded, attn_implementation="eager")
        # transformers 5 ties every fresh model.
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * config["d_model"] ** -0.5)
        return model

    @staticmethod
    def summed_loss(model, pairs, device):
        sources = padded([pair["input_ids"] for pair in pairs], 0, device)
        labels = padded([pair["labels"] for pair in pairs], -100, device)
        shifted = padded([[0, *pair["labels"][:-1]] for pair in pairs], 0, device)
        output = model(sources, attention_mask=(sources > 0).long(), decoder_input_ids=shifted, use_cache=False)
        return summed_cross_entropy(output.logits, labels)


class Decoder(Pairs):
    TOKENS_AT_ONCE = 2048

    @staticmethod
    def fresh_model(config):
        if config["model_type"] == "dense_lm":
            return DenseLm(config)
        loaded = transformers.AutoConfig.for_model(**copy.deepcopy(config), use_cache=False)
        return transformers.AutoModelForCausalLM.from_config(loaded, attn_implementation="eager")

    @staticmethod
    def summed_loss(model, pairs, device):
        """Padding at the end needs no mask, since attention is causal."""
        ids = padded([pair["input_ids"] + pair["labels"][:-1] for pair in pairs], 0, device)
        labels = padded([[-100] * (len(pair["input_ids"]) - 1) + pair["labels"] for pair in pairs], -100, device)
        with torch.device(device):
            return summed_cross_entropy(model(ids).logits, labels)


class Tables:
    """Questions about tables of one-token words, which are encoded here without a tokenizer."""

    SPECIAL, COLUMNS = ["[PAD]", "[EMPTY]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], 4
    at_once = 1  # padding would count towards column 0

    def __init__(self, config, lengths, folder):
        letters = str.maketrans("0123456789", "bcdfghjklm")
        self.vocabulary = self.SPECIAL + [
            f"w{i}".translate(letters) for i in range(len(self.SPECIAL), config["vocab_size"])
        ]
        Path("start/vocab.txt").write_text("".join(word + "\n" for word in self.vocabulary))
        self.random, self.folder, self.terms = Random(0), folder, len(lengths)
        self.examples, self.lines = [], [["question", "table_file", "answer_coordinates"]]
        for table_tokens, question_tokens in lengths:
            self.add_question(question_tokens, max(table_tokens // self.COLUMNS, 2))
        write_rows(f"{folder}/questions.tsv", self.lines, "\t")
        self.words = ["task=tables", f"data.train={folder}/questions.tsv"]

    def add_question(self, length, rows):
        """Row 0 is the header."""
        ids, name = range(len(self.SPECIAL), len(self.vocabulary)), f"{len(self.examples)}.csv"
        question = self.random.choices(ids, k=length)
        table = [self.random.sample(ids, self.COLUMNS) for _ in range(rows)]
        answer = self.random.randrange(1, rows), self.random.randrange(self.COLUMNS)
        write_rows(f"{self.folder}/{name}", [[self.vocabulary[i] for i in row] for row in table])
        self.lines.append([" ".join(self.vocabulary[i] for i in question), name, [str((answer[0] - 1, answer[1]))]])
        prompt = [self.SPECIAL.index("[CLS]"), *question, self.SPECIAL.index("[SEP]")]
        cells = [(row, column) for row in range(rows) for column in range(self.COLUMNS)]
        self.examples.append(
            {
                "input_ids": prompt + [table[row][column] for row, column in cells],
                "token_type_ids": [[0] * 7] * len(prompt) + [[1, column + 1, row, 0, 0, 0, 0] for row, column in cells],
                "labels": [0] * len(prompt) + [int(cell == answer) for cell in cells],
            }
        )

    @staticmethod
    def fresh_model(config):
        model = transformers.TapasForQuestionAnswering(transformers.AutoConfig.for_model(**config))
        for weights in (model.output_weights, model.column_output_weights):
            torch.nn.init.normal_(weights, std=0.02)
        # With words no larger than the eight embeddings that tokens share, deep layers see nearly equal tokens. Their
        # queries' gradients then cancel, and in bf16 are off by a sixth in PyTorch's FlashAttention too.
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.1)
        return model

    @staticmethod
    def summed_loss(model, examples, device):
        return model(**{key: torch.tensor([value], device=device) for key, value in examples[0].items()}).loss


KINDS = {"encoder-decoder": EncoderDecoder, "decoder": Decoder, "tables": Tables}


def saved_model(kind, config, device):
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model = kind.fresh_model(config).eval()
        for weight in model.parameters():
            if weight.dim() == 1 and weight.std() == 0:  # all ones or zeros would hide a wrong gradient
                weight += (0.1 if weight.any() else 0.02) * torch.randn_like(weight)
    Path("start").mkdir()
    Path("start/config.json").write_text(json.dumps(config))
    tensors = {name: weight.detach().cpu() for name, weight in model.named_parameters()}
    save_file(tensors, "start/model.safetensors", {"format": "pt"})
    return model


def step_in_pytorch(model, batch, precision, device):
    """The loss, and each tensor's gradient."""
    model.to(torch.float64 if precision == "fp64" else torch.float32)
    total = 0.0
    for first in range(0, len(batch.examples), batch.at_once):
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = batch.summed_loss(model, batch.examples[first : first + batch.at_once], device) / batch.terms
        loss.backward()
        total += loss.detach().double()
    gradients = {name: torch.zeros_like(w) if w.grad is None else w.grad for name, w in model.named_parameters()}
    model.zero_grad(set_to_none=True)
    torch.cuda.empty_cache()
    return float(total), gradients


def run_pawl(batch, precision, out):
    pawl(
        "train", *batch.words, *STEP, f"optim.batch_size={len(batch.examples)}", f"precision={precision}", f"out={out}"
    )
    used = yaml.safe_load(Path(out, "config.yaml").read_text())["precision"]
    assert used == precision, f"this GPU has no {precision}"
    shutil.rmtree(f"{out}/checkpoints")


def step_in_pawl(model, out):
    """The loss, the gradient's norm as it is logged, and each tensor's gradient."""
    (record,) = logged(out)
    after = {}
    for path in Path(out, "model").glob("model*.safetensors"):
        after |= load_file(path)
    gradients = {name: (w.detach().float() - after[name].to(w.device)) / RATE for name, w in model.named_parameters()}
    shutil.rmtree(out)
    # JSON has no NaN.
    return *(math.nan if record[key] is None else record[key] for key in ("loss", "grad_l2")), gradients


def norm_of(gradients):
    return math.hypot(*(gradient.double().norm().item() for gradient in gradients.values()))


def errors_of(loss, norm, gradients, exact_loss, exact):
    """Relative errors: of the loss, the norm and the whole gradient, and then of each tensor."""
    sizes = {name: gradient.norm().item() for name, gradient in exact.items()}
    misses = {name: (gradients[name].double() - exact[name]).norm().item() for name in exact}
    size = math.hypot(*sizes.values())
    overall = {"loss": abs(loss / exact_loss - 1), "norm": abs(norm / size - 1)}
    overall["gradient"] = math.hypot(*misses.values()) / size
    # Some gradients are rounding alone, such as that of a key's bias, which moves no softmax.
    return overall, {name: misses[name] / (sizes[name] if sizes[name] > 1e-6 * size else size) for name in exact}


def limits_of(precision, theirs):
    """As errors_of(). An ill-conditioned tensor may pass the format's tolerance, if it does in PyTorch too."""
    tolerance = TOLERANCES[precision]
    overall = {"loss": LOSS_TOLERANCES[precision], "norm": tolerance / 8, "gradient": tolerance}
    if precision == "bf16":
        overall["gradient"] = min(tolerance, TIMES_PYTORCHS_ERROR * theirs[0]["gradient"])
    return overall, {name: max(tolerance, TIMES_PYTORCHS_ERROR * error) for name, error in theirs[1].items()}


def judge(title, precision, ours, theirs):
    """Prints one line, and another for each of the first few failures. Returns whether there were none."""
    limits, ours_all, theirs_all = (a | b for a, b in (limits_of(precision, theirs), ours, theirs))
    failures = [name for name, error in ours_all.items() if not error <= limits[name]]
    worst = max(ours[1], key=lambda name: ours[1][name] / limits[name])
    figures = ", ".join(f"{name} {ours_all[name]:.1e} ({theirs_all[name]:.1e})" for name in [*ours[0], worst])
    print(f"{'FAILED' if failures else 'ok'} {title}, {precision}: {figures}", flush=True)
    for name in failures[:5]:
        print(f"  {name}: {ours_all[name]:.2e}, where {limits[name]:.2e} is allowed", flush=True)
    for name in ours[1]:
        print(f"{title}, {precision}, {name}: {ours_all[name]:.2e} ({theirs_all[name]:.2e})", file=sys.stderr)
    return not failures


def check(name, row, device):
    kind = KINDS[row.kind]
    model = saved_model(kind, row.config, device)
    batches = {}
    for label, lengths in row.batches.items():
        Path(label).mkdir()
        batches[label] = kind(row.config, lengths, label)
    passed = True
    # One pawl at a time, since it plans for all the memory that is free; PyTorch works meanwhile.
    with ThreadPoolExecutor(1) as pool:
        runs = {
            (label, precision): pool.submit(run_pawl, batch, precision, f"{label}/{precision}")
            for label, batch in batches.items()
            for precision in TOLERANCES
        }
        for label, batch in batches.items():
            exact = step_in_pytorch(model, batch, "fp64", device)
            sources, targets = map(sum, zip(*row.batches[label], strict=True))
            title = f"{name}, {label}"
            print(
                f"{title}: {sources} + {targets} tokens, loss {exact[0]:.6f}, norm {norm_of(exact[1]):.6f}", flush=True
            )
            for precision in TOLERANCES:
                loss, gradients = step_in_pytorch(model, batch, precision, device)
                theirs = errors_of(loss, norm_of(gradients), gradients, *exact)
                del gradients
                if failure := runs[label, precision].exception():
                    print(f"FAILED {title}, {precision}: {str(failure)[-600:]}", flush=True)
                    passed = False
                else:
                    ours = errors_of(*step_in_pawl(model, f"{label}/{precision}"), *exact)
                    passed &= judge(title, precision, ours, theirs)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, with PyTorch on the CPU")
    options = parser.parse_args()
    torch.set_float32_matmul_precision("highest")
    passed = True
    for name in options.models:
        Path(name).mkdir()
        with contextlib.chdir(name):
            try:
                passed &= check(name, *((shrunk(MODELS[name]), "cpu") if options.rehearse else (MODELS[name], "cuda")))
            except Exception:
                print(f"FAILED {name}: {traceback.format_exc(-3)}", flush=True)
                passed = False
        shutil.rmtree(name)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
