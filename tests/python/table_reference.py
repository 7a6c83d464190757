"""Small random TAPAS models in transformers, and questions for them."""

import csv
from pathlib import Path
from random import Random

import torch
import transformers

NAMES = ["ann", "bob", "cy", "di", "ed", "flo", "gus", "hal", "ivy", "jo"]
TOWNS = ["oslo", "rome", "lima", "kiev", "bern"]
WORDS = ["name", "town", "score", "who", "is", "from", "what", "the", "of", "how", "many", "total"]
VOCABULARY = ["[PAD]", "[EMPTY]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *NAMES, *TOWNS, *WORDS, *"0123456789"]
VOCABULARY += [f"##{digit}" for digit in range(10)]
TRAIN = ["train", "task=tables", "model.name=start", "data.train=questions.tsv"]

OPERATORS = {"num_aggregation_labels": 4}
WEAK = {**OPERATORS, "use_answer_as_supervision": True, "huber_loss_delta": 3.0, "cell_selection_preference": 0.75}
# By the name of a head, its published values; or another setting of the config.
HEADS = {
    "sqa": {},
    "wtq": {
        **WEAK,
        "temperature": 0.0352513,
        "huber_loss_delta": 0.121194,
        "answer_loss_cutoff": 0.664694,
        "cell_selection_preference": 0.207951,
    },
    "wikisql": {
        **WEAK,
        "temperature": 0.107515,
        "huber_loss_delta": 1265.74,
        "answer_loss_cutoff": 0.185567,
        "cell_selection_preference": 0.611754,
        "select_one_column": False,
    },
    "wikisql_supervised": {**OPERATORS, "temperature": 0.763141, "allow_empty_column_selection": True},
    "tabfact": {"num_labels": 3},
    "masked_lm": {},
}
VARIANTS = {
    "ratio": {**WEAK, "aggregation_temperature": 0.7, "aggregation_loss_weight": 0.6, "answer_loss_importance": 1.3},
    "first order": {**WEAK, "average_approximation_function": "first_order", "use_normalized_answer_loss": True},
    "second order": {**WEAK, "average_approximation_function": "second_order", "select_one_column": False},
    "any column": {"select_one_column": False, "average_logits_per_cell": True, "positive_label_weight": 3.0},
    "merged cells": {"max_num_rows": 3, "max_num_columns": 3, "reset_position_index_per_cell": False},
    "operators only": {**OPERATORS, "disable_per_token_loss": True, "hidden_act": "gelu_new"},
}


def model_class(head):
    names = {"tabfact": "SequenceClassification", "masked_lm": "MaskedLM"}
    return getattr(transformers, "TapasFor" + names.get(head, "QuestionAnswering"))


def saved_model(kind, std=0.2, output_bias=0.0, **keys):
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
    sizes = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 96, "initializer_range": std}
    model = kind(transformers.TapasConfig(**shape, **sizes, **keys)).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "bias" in name or "LayerNorm" in name:
                weight += std * torch.randn_like(weight)
            if name == "output_weights":  # so that no temperature saturates every cell
                weight *= model.config.temperature
            if name == "output_bias":
                weight += output_bias * model.config.temperature
    model.save_pretrained("start")
    Path("start/vocab.txt").write_text("".join(f"{token}\n" for token in VOCABULARY))
    return model


def write_rows(path, rows, delimiter=","):
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def write_questions(count, labels=(), across_columns=True):
    """Questions whose answers are cells, numbers or both, in conversations of two. `labels` are further columns."""
    random = Random(count)
    columns = ["id", "annotator", "position", "question", "table_file", "answer_coordinates", "answer_text", *labels]
    lines = []
    for i in range(count):
        if i % 2 == 0:
            people = random.sample(NAMES, random.randint(3, 5))
            rows = [[name, " ".join(random.sample(TOWNS, 1 + i % 3)), random.randint(1, 12)] for name in people]
            write_rows(f"{i // 2}.csv", [["name", "town", "score"], *rows])
        row, column = random.randrange(len(rows)), i % 3
        cells = [(row, column)] + [(row - 1 if row else 1, 0 if across_columns else column)] * (i % 4 == 3)
        counts = "float_answer" in labels and i % 4 == 1
        cells = [] if counts else cells
        line = {
            "id": f"q{i // 2}",
            "annotator": 0,
            "position": i % 2,
            "question": f"what is the {WORDS[column]} of {rows[row][0]}",
            "table_file": f"{i // 2}.csv",
            "answer_coordinates": [str(cell) for cell in cells],
            "answer_text": [str(rows[r][c]) for r, c in cells],
            "float_answer": 1 + i % 3 if counts else rows[row][2] if cells == [(row, 2)] else "",
            "aggregation": ["NONE", "SUM", "AVERAGE", "COUNT"][i % 4],
            "class_index": i % 3,
        }
        lines.append([line[name] for name in columns])
    write_rows("questions.tsv", [columns, *lines], "\t")
