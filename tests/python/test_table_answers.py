"""pawl ask and pawl eval on tables, against transformers' tokenizer, model and reading of the logits."""

import ast
import csv
import json
from collections import defaultdict
from pathlib import Path

import pandas
import pytest
import torch
import transformers
from harness import pawl, pawl_json, refusal
from table_reference import HEADS, NAMES, TOWNS, TRAIN, model_class, saved_model, write_questions, write_rows

OPERATOR_NAMES = ["NONE", "SUM", "AVERAGE", "COUNT"]
PEOPLE = [["name", "town", "score"], ["ann", "oslo rome", "12"], ["bob", "lima", "7"], ["cy", "bern", "30"]]
QUESTIONS = ["who is from lima", "what is the score of ann", "how many of 12"]


def reference_answer(model, rows, question, previous=()):
    """The cells' probabilities, the chosen cells and the operator."""
    tokenizer = transformers.TapasTokenizer("start/vocab.txt")
    table = pandas.DataFrame(rows[1:], columns=rows[0], dtype=object)
    inputs = tokenizer(table=table, queries=[question], return_tensors="pt")
    types = inputs["token_type_ids"][0]
    places = [(row - 1, column - 1) for _, column, row, *_ in types.tolist()]
    types[:, 3] = torch.tensor([place in previous for place in places])
    # Without labels, transformers fails on a model that selects in any column.
    zeros = torch.zeros(inputs["input_ids"].shape)
    labels = {"labels": zeros, "float_answer": zeros[:, 0], "numeric_values": zeros, "numeric_values_scale": zeros + 1}
    with torch.no_grad():
        output = model(**inputs, **({} if model.config.select_one_column else labels))
    tokens = defaultdict(list)
    for place, probability in zip(places, output.logits[0].sigmoid().tolist(), strict=True):
        tokens[place].append(probability)
    means = [[sum(tokens[r, c]) / len(tokens[r, c]) for c in range(len(rows[0]))] for r in range(len(rows) - 1)]
    (cells,), *operators = tokenizer.convert_logits_to_predictions(inputs, output.logits, output.logits_aggregation)
    return means, cells, OPERATOR_NAMES[operators[0][0] if operators else 0]


def assert_answers_alike(ours, model, rows, question, previous=()):
    means, cells, operator = reference_answer(model, rows, question, previous)
    torch.testing.assert_close(torch.tensor(ours["cell_probabilities"]), torch.tensor(means), rtol=0, atol=3e-5)
    assert (list(map(tuple, ours["coordinates"])), ours["operator"]) == (cells, operator)
    return cells


@pytest.mark.parametrize("head", ["sqa", "wtq", "wikisql", "wikisql_supervised"])
def test_a_conversation_gives_transformers_probabilities(head):
    model = saved_model(model_class(head), output_bias=1.0, **HEADS[head])
    write_rows("people.csv", PEOPLE)
    answers = pawl_json("ask", "start", "people.csv", stdin="\n".join([*QUESTIONS, "", QUESTIONS[-1]]))
    previous, chosen = (), 0
    for question, ours in zip(QUESTIONS, answers[:-1], strict=True):
        previous = assert_answers_alike(ours, model, PEOPLE, question, previous)
        chosen += len(previous)
    assert chosen > 0
    assert_answers_alike(answers[-1], model, PEOPLE, QUESTIONS[-1])  # the empty line began afresh
    assert pawl_json("ask", "start", "people.csv", QUESTIONS[0]) == answers[:1]


def rigged_model(operator):
    """It selects every cell, and always the same operator."""
    model = saved_model(transformers.TapasForQuestionAnswering, output_bias=100.0, **HEADS["wikisql"])
    with torch.no_grad():
        model.aggregation_classifier.bias[OPERATOR_NAMES.index(operator)] = 100
    model.save_pretrained("start")


@pytest.mark.parametrize(
    ("operator", "answer"), [("NONE", "$1,200, 0.1, −0.4"), ("SUM", "1199.7"), ("AVERAGE", "399.9"), ("COUNT", "3")]
)
def test_an_operator_is_computed(operator, answer):
    rigged_model(operator)
    write_rows("scores.csv", [["score"], ["$1,200"], ["0.1"], ["−0.4"]])
    assert pawl_json("ask", "start", "scores.csv", "how many")[0]["answer"] == answer
    assert pawl("ask", "start", "scores.csv", "how many").stdout.splitlines()[0] == answer


def test_a_sum_reads_numbers_as_their_column_spells_them():
    rigged_model("SUM")
    write_rows("scores.csv", [["score", "total"], ["120,50 €", "1,000"], ["1.200", "0.5"], ["2,125", "1.250"]], ";")
    assert pawl_json("ask", "start", "scores.csv", "how many")[0]["answer"] == "2324.375"


def test_the_table_is_shown_with_its_marks_and_without_its_control_codes():
    rigged_model("SUM")
    write_rows("people.csv", [["name", "town"], ["ann\x1b[2J", "東京\noslo"]])
    done = pawl("ask", "start", "people.csv", "who")
    assert done.stdout.splitlines()[-3:] == [
        "|  name    |  town      |",
        "|----------|------------|",
        "|* ann\ufffd[2J |* 東京 oslo |",
    ]
    assert "\x1b" not in done.stdout and "not all numbers" in done.stderr


def test_spreadsheets_give_the_clean_files_answer():
    saved_model(transformers.TapasForQuestionAnswering, output_bias=1.0)
    write_rows("clean.csv", PEOPLE)
    clean = pawl_json("ask", "start", "clean.csv", QUESTIONS[0])
    header, *rows = PEOPLE
    for delimiter, saved in [
        (";", PEOPLE),
        ("\t", [header, [], rows[0], ["", "", ""], *rows[1:]]),
        (",", [["Scores in May", "", ""], header, rows[0], header, *rows[1:]]),
    ]:
        write_rows("saved.csv", saved, delimiter)
        Path("saved.csv").write_bytes(b"\xef\xbb\xbf" + Path("saved.csv").read_bytes())
        assert pawl_json("ask", "start", "saved.csv", QUESTIONS[0]) == clean
    assert "line 2 is taken for the header" in pawl("ask", "start", "saved.csv", "who").stderr


def read_rows(path, delimiter=","):
    with open(path, newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_sqa_is_scored_with_the_models_own_previous_answers():
    saved_model(transformers.TapasForQuestionAnswering, std=0.02)
    write_questions(24)
    pawl(*TRAIN, "data.valid=none", "optim.epochs=12", "out=run")  # long enough to get only some right
    model = transformers.TapasForQuestionAnswering.from_pretrained("run/model")
    right, predicted = [], []
    for _, _, position, question, table, cells, _ in read_rows("questions.tsv", "\t")[1:]:
        previous = predicted[-1] if position != "0" else ()
        predicted.append(reference_answer(model, read_rows(table), question, previous)[1])
        right.append(set(predicted[-1]) == set(map(ast.literal_eval, ast.literal_eval(cells))))
    assert 0 < sum(right) < len(right)

    (scores,) = pawl_json("eval", "run/model", "data.valid=questions.tsv", "out=scored")
    first, second = right[::2], right[1::2]
    whole = [a and b for a, b in zip(first, second, strict=True)]
    for name, outcomes in {"sqa_all": right, "sqa_q1": first, "sqa_q2": second, "sqa_seq": whole}.items():
        assert scores[name] == pytest.approx(100 * sum(outcomes) / len(outcomes)), name
        assert scores.get(f"{name}_examples", scores["examples"]) == len(outcomes), name
    lines = map(json.loads, Path("scored/predictions.jsonl").read_text().splitlines())
    assert [list(map(tuple, line["coordinates"])) for line in lines] == predicted


def test_denotations_are_compared_as_values():
    rigged_model("SUM")
    write_rows("numbers.csv", [["score"], ["1,000"], ["2.5"]])
    write_rows("names.csv", [["name"], [NAMES[0]], [TOWNS[0]]])
    answers = [("numbers", "1002.50"), ("numbers", "1,002.5"), ("numbers", "1002"), ("names", "OSLO|ann")]
    answers += [("names", "ann"), ("names", "nobody")]
    write_rows("asked.csv", [["table", "question", "answer"], *([f"{t}.csv", "how many", a] for t, a in answers)])
    (scores,) = pawl_json("eval", "start", "data.valid=asked.csv", "out=scored")
    lines = map(json.loads, Path("scored/predictions.jsonl").read_text().splitlines())
    assert [line["correct"] for line in lines] == [True, True, False, True, False, False]
    assert scores["denotation_accuracy"] == 50 and "sqa_all" not in scores


def test_a_question_without_an_answer_is_not_scored():
    saved_model(transformers.TapasForQuestionAnswering, output_bias=-100.0)
    write_rows("people.csv", PEOPLE)
    write_rows("asked.csv", [["table", "question", "answer"], ["people.csv", "who", ""], ["people.csv", "who", "cy"]])
    (scores,) = pawl_json("eval", "start", "data.valid=asked.csv", "out=scored")
    assert (scores["sqa_all"], scores["sqa_seq"], scores["denotation_accuracy"]) == (0, 0, 0)
    assert (scores["examples"], scores["denotation_accuracy_examples"]) == (2, 1)
    lines = map(json.loads, Path("scored/predictions.jsonl").read_text().splitlines())
    assert [line["correct"] for line in lines] == [None, False]


def test_questions_that_cannot_be_learned_from_have_no_loss():
    saved_model(transformers.TapasForQuestionAnswering)
    write_rows("people.csv", PEOPLE)
    write_rows("asked.csv", [["table", "question", "answer"], ["people.csv", "who", "nobody"]])
    (scores,) = pawl_json("eval", "start", "data.valid=asked.csv")
    assert scores["denotation_accuracy"] == 0 and "loss" not in scores


def test_statements_get_transformers_classes():
    saved_model(model_class("tabfact"), std=0.02, **HEADS["tabfact"])
    write_questions(24, ["class_index"])
    pawl(*TRAIN, "data.valid=none", "out=run")
    model = model_class("tabfact").from_pretrained("run/model")
    tokenizer, predicted, right = transformers.TapasTokenizer("start/vocab.txt"), [], 0
    for *_, question, table, _, _, label in (rows := read_rows("questions.tsv", "\t"))[1:]:
        header, *body = read_rows(table)
        inputs = tokenizer(pandas.DataFrame(body, columns=header, dtype=object), [question], return_tensors="pt")
        predicted.append(model(**inputs).logits.argmax().item())
        right += predicted[-1] == int(label)
    write_rows("statements.tsv", [row[3:5] + row[7:] for row in rows], "\t")
    (scores,) = pawl_json("eval", "run", "data.valid=statements.tsv", "out=scored")
    lines = map(json.loads, Path("scored/predictions.jsonl").read_text().splitlines())
    assert [int(line["answer"]) for line in lines] == predicted and len(set(predicted)) > 1
    assert scores["class_accuracy"] == pytest.approx(100 * right / 24)
    assert pawl("ask", "run", rows[1][4], rows[1][3]).stdout == f"{predicted[0]}\n"


def test_coordinates_counted_from_one_are_warned_of():
    saved_model(transformers.TapasForQuestionAnswering)
    write_rows("people.csv", PEOPLE)
    given = [("(1, 1)", "ann"), ("(0, 0)", "Ann"), ("(0, 0)", "1")]
    lines = [["people.csv", "who", *answer] for answer in given]
    write_rows("asked.csv", [["table", "question", "coordinates", "answer"], *lines])
    for words in (["inspect", "asked.csv"], ["eval", "start", "data.valid=asked.csv"]):
        assert "asked.csv, line 2: the answer's text is in other cells" in pawl(*words).stderr


def test_refusals():
    saved_model(transformers.TapasForMaskedLM)
    write_rows("people.csv", PEOPLE)
    assert "has not learned to answer" in refusal("ask", "start", "people.csv", "who")
    saved_model(transformers.TapasForQuestionAnswering)
    assert "lost.csv" in refusal("ask", "start", "lost.csv", "who")
    assert "question is empty" in refusal("ask", "start", "people.csv", " ")
    assert "people.csv" in refusal("ask", "start", "people.csv", "who " * 600)
    write_rows("asked.csv", [["table", "question", "coordinates"], ["people.csv", "who", "['(9, 0)']"]])
    assert "asked.csv, line 2" in refusal("eval", "start", "data.valid=asked.csv")
