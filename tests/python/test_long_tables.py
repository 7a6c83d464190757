"""Tables that do not fit: their windows, answers that span those, links, and the search among tables."""

import json
from datetime import date, timedelta
from pathlib import Path
from random import Random

import openpyxl
import pandas
import pytest
import torch
import transformers
from harness import BUILD, command_output, pawl, pawl_json, refusal
from table_reference import HEADS, NAMES, TOWNS, TRAIN, VOCABULARY, saved_model, write_rows

HEADER = ["name", "town", "score"]
SEGMENT, COLUMN, ROW, PREVIOUS, RANK, INVERSE_RANK, RELATION = range(7)
WORDS, HEADER_LINK, ROLE, ROW_LINK, NEIGHBOUR, END, EXTREME, CANDIDATE = range(8)
EQUAL, LESS = 1, 2  # as relations: the question's value is equal to the cell's, or less


def people(count, seed=0):
    random = Random(seed)
    scores = random.sample(range(10 * count), count)
    return [[f"{random.choice(NAMES)} {10**6 + i}", random.choice(TOWNS), score] for i, score in enumerate(scores)]


def rigged_model(operator, kind, value, model=None, slip=None, column=(COLUMN, 3)):
    """It selects the cells whose token type `kind` is `value`, in the column that has the type and value `column`, and
    always the same operator. It also selects the row numbered `slip` in each window."""
    model = model or saved_model(transformers.TapasForQuestionAnswering, **HEADS["wtq"])
    embeddings = model.tapas.embeddings
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(name.endswith("LayerNorm.weight"))
        embeddings.word_embeddings.weight[:, 2] = 1  # so that the layer norms take the others below 0
        getattr(embeddings, f"token_type_embeddings_{column[0]}").weight[column[1], 0] = 1
        getattr(embeddings, f"token_type_embeddings_{kind}").weight[value, 1] = 1
        if slip:
            embeddings.token_type_embeddings_2.weight[slip, 1] = 1
        model.column_output_weights[0] = model.output_weights[1] = 1
        model.aggregation_classifier.bias[["NONE", "SUM", "AVERAGE", "COUNT"].index(operator)] = 9
    model.save_pretrained("start")


def ask(*words, **options):
    return pawl_json("ask", "start", *words, **options)[0]


@pytest.mark.parametrize("count", [70, 1200, 20_001])
def test_a_lookup_finds_its_row_wherever_it_lies(count):
    rigged_model("NONE", RELATION, EQUAL)
    rows = people(count)
    write_rows("long.csv", [HEADER, *rows])
    wanted = [0, 63, 64, count // 2, count - 2]
    questions = [f"what is the score of {rows[row][2]}" for row in wanted]
    for row, answer in zip(wanted, pawl_json("ask", "start", "long.csv", stdin="\n\n".join(questions)), strict=True):
        assert (answer["coordinates"], answer["answer"]) == ([[row, 2]], str(rows[row][2]))
        probabilities = answer["cell_probabilities"]
        assert len(probabilities) == count and probabilities[row][2] > 0.5
        assert answer["partial"] and answer["rows_read"] == sum(map(any, probabilities)) < 64
    shown = pawl("ask", "start", "long.csv", questions[-1]).stdout.splitlines()
    assert f"rests on part of the table: the model read {answer['rows_read']} of its {count} rows" in shown[1]
    assert shown[-1].endswith(f"| row {count - 1}") and f"* {rows[-2][2]}" in shown[-1]


def test_the_largest_value_is_read_and_ranks_first():
    rigged_model("NONE", INVERSE_RANK, 1)
    rows = people(1200)
    write_rows("long.csv", [HEADER, *rows])
    for question in ("what is the top score", "who did best"):
        assert ask("long.csv", question)["answer"] == str(max(score for *_, score in rows))


@pytest.mark.parametrize("operator", ["NONE", "SUM", "AVERAGE", "COUNT"])
def test_every_row_counts_in_ask_predict_and_eval(operator):
    rigged_model(operator, RELATION, LESS)
    rows = people(300)
    write_rows("long.csv", [HEADER, *rows])
    bounds = [sorted(score for *_, score in rows)[-3], 1500]
    expected = []
    for bound in bounds:
        scores = [score for *_, score in rows if score > bound]
        results = {"SUM": sum(scores), "AVERAGE": sum(scores) / len(scores), "COUNT": len(scores)}
        expected.append(f"{results[operator]:.15g}" if operator in results else ", ".join(map(str, scores)))
    answer = ask("long.csv", "how many score over 1500")
    assert (answer["answer"], answer["partial"], answer["rows_read"]) == (expected[1], False, 300)
    assert answer["coordinates"] == [[i, 2] for i, row in enumerate(rows) if row[2] > 1500]

    lines = [
        ["long.csv", f"how many score over {b}", a.replace(", ", "|")] for b, a in zip(bounds, expected, strict=True)
    ]
    write_rows("asked.csv", [["table", "question", "answer"], *lines])
    assert pawl_json("eval", "start", "data.valid=asked.csv")[0]["denotation_accuracy"] == 100
    pawl("predict", "start", "asked.csv", "out=answers.jsonl")
    assert [json.loads(line)["prediction"] for line in Path("answers.jsonl").read_text().splitlines()] == expected


def test_in_a_very_long_table_rows_that_match_alike_count_alike():
    rigged_model("COUNT", RELATION, LESS)
    rows = people(5000)
    write_rows("long.csv", [HEADER, *rows])
    answer = ask("long.csv", "how many score over 9000")
    assert int(answer["answer"]) == sum(score > 9000 for *_, score in rows)
    assert answer["partial"] and 2000 <= answer["rows_read"] < 2200


@pytest.mark.parametrize("words", [["data.max_seq_len=30"], ["model.overwrite.max_num_rows=2"]])
def test_windows_of_one_row_still_cover_the_table(words):
    rigged_model("COUNT", RELATION, LESS)
    rows = people(20)
    write_rows("long.csv", [HEADER, *rows])
    answer = ask("long.csv", "how many score over 100", *words)
    assert (int(answer["answer"]), answer["rows_read"]) == (sum(score > 100 for *_, score in rows), 20)


def test_truncation_reads_the_top_and_says_so():
    rigged_model("COUNT", RELATION, LESS)
    rows = people(300)
    write_rows("long.csv", [HEADER, *rows])
    answer = ask("long.csv", "how many score over 1500", "data.long_tables=truncate", "data.max_seq_len=200")
    assert answer["partial"] and int(answer["answer"]) == sum(row[2] > 1500 for row in rows[: answer["rows_read"]])


def test_a_wide_table_keeps_the_columns_that_are_named():
    saved_model(transformers.TapasForQuestionAnswering, output_bias=100.0, select_one_column=False)
    write_rows("wide.csv", [[*(f"total {c}" for c in range(200)), *HEADER], [*[1] * 200, "ann", "oslo", 7]])
    answer = ask("wide.csv", "what is the score of ann", "data.max_seq_len=64")
    assert answer["partial"] and {(0, 200), (0, 202)} < set(map(tuple, answer["coordinates"]))
    assert "of its 203 columns" in pawl("ask", "start", "wide.csv", "who", "data.max_seq_len=64").stdout


def test_the_table_is_found_in_a_folder_or_a_workbook():
    rigged_model("NONE", INVERSE_RANK, 1)
    tables = {
        "players": [HEADER, ["ann", "oslo", 12], ["bob", "rome", 7]],
        "rivers": [["river", "country", "length"], ["Nile", "Egypt", 6650], ["Rhône", "France", 813]],
        "budget": [["team", "year", "total"], ["sales", 2020, 5], ["legal", 2021, 9]],
    }
    Path("folder/deeper").mkdir(parents=True)
    book = openpyxl.Workbook()
    for name, rows in tables.items():
        write_rows(f"folder/{'deeper/' * (name == 'rivers')}{name}.csv", rows)
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    Path("folder/budget.csv").write_text("The budget\n" + Path("folder/budget.csv").read_text())
    Path("folder/broken.csv").write_text("only,a,header\n")
    questions = "what is the score of bob\nand the town\nhow long is the rhone\nand which is it\n\nthe largest budget"
    wanted = ["players", "players", "rivers", "rivers", "budget"]
    for path in ("folder", "book.xlsx"):
        answers = pawl_json("ask", "start", path, stdin=questions)
        assert [Path(answer["table"]).stem for answer in answers] == wanted
        assert [answer["answer"] for answer in answers] == ["12", "12", "6650", "6650", "9"]
    done = pawl("ask", "start", "folder", "which river")
    assert "(from folder/deeper/rivers.csv)" in done.stdout and "not searched: folder/broken.csv" in done.stderr
    assert "budget.csv" not in done.stderr
    assert pawl("ask", "start", "folder", stdin="which team\nwhich year").stderr.count("for a title") == 1
    assert "none of the 3 tables" in refusal("ask", "start", "book.xlsx", "what is the weather")
    Path("empty").mkdir()
    assert "holds no table" in refusal("ask", "start", "empty", "who")
    Path("rows.jsonl").write_text('{"name": "Ann", "age": 3}\n{"name": "Bo", "age": 4}\n')
    assert "is JSON" in refusal("ask", "start", "rows.jsonl", "who")


def saved_bert():
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(VOCABULARY), **shape)).save_pretrained("bert")
    Path("bert/vocab.txt").write_text("\n".join(VOCABULARY) + "\n")


def untrained_examples(asked):
    """Gives a BERT its links and heads, as `start`, and returns the examples that it would train on."""
    saved_bert()
    write_rows("questions.tsv", [["table", "question", "answer"], *asked], "\t")
    words = ["data.valid=none", "model.head=wtq", f"optim.batch_size={len(asked)}"]
    pawl(*TRAIN, *words, "model.name=bert", "optim.total_steps=1", "optim.base_lr=1e-2", "out=run")
    Path("run/model").rename("start")
    return json.loads(command_output([BUILD / "print_pairs", "train", "1", *TRAIN[1:], *words]))


def cells_of(example, field):
    """Training leaves gaps among the row numbers."""
    rows = sorted({types[ROW] for types in example["types"]})
    places = ((rows.index(types[ROW]) - 1, types[COLUMN] - 1) for types in example["types"])
    return dict(zip(places, example[field], strict=True))


def test_links_and_the_probabilities_that_transformers_makes_of_them():
    rows = [["ann", "oslo", 12], ["bob", "rome lima", 7], ["cy", "rome", 30], ["di", "bern", 9], ["ed", "Rome", 2]]
    write_rows("people.csv", [HEADER, *rows])
    question = "which names from rome scored over 8"
    (example,) = untrained_examples([["people.csv", question, "cy"]])
    links = cells_of(example, "links")
    assert [links[row, 1][WORDS] for row in range(5)] == [0, 1, 3, 0, 3]
    assert [(links[0, c][HEADER_LINK], links[0, c][ROLE]) for c in range(3)] == [(4, 3), (0, 1), (2, 2)]
    by_row = [[links[row, 0][link] for row in range(5)] for link in (ROW_LINK, NEIGHBOUR, END, EXTREME, CANDIDATE)]
    assert example["links"][0][WORDS] == 6
    assert by_row == [[0, 0, 3, 0, 3], [0, 1, 0, 1, 0], [1, 0, 3, 0, 4], [0, 0, 4, 0, 3], [0, 0, 1, 0, 0]]

    model = transformers.TapasForQuestionAnswering.from_pretrained("start")
    types = [types + links for types, links in zip(example["types"], example["links"], strict=True)]
    numbers = sorted({token[ROW] for token in types})
    for token in types:
        token[ROW] = numbers.index(token[ROW])
    logits = model(torch.tensor([example["source"]]), token_type_ids=torch.tensor([types])).logits
    theirs = cells_of(example | {"probabilities": logits[0].sigmoid().tolist()}, "probabilities")
    ours = ask("people.csv", question)["cell_probabilities"]
    assert ours == [[pytest.approx(theirs[row, column], abs=3e-5) for column in range(3)] for row in range(5)]


def literal_model(operator, slip=None):
    """It has links, and selects the cells that the literal reading of a question points to."""
    write_rows("people.csv", [HEADER, ["ann", "oslo", 12], ["bob", "rome", 7]])
    untrained_examples([["people.csv", "who is from rome", "bob"]])
    model = transformers.TapasForQuestionAnswering.from_pretrained("start")
    rigged_model(operator, RELATION + 1 + CANDIDATE, [1, 2, 3], model, slip, column=(RELATION + 1 + ROLE, [3, 4]))


def test_rows_that_match_alike_outvote_the_models_slips():
    literal_model("COUNT", slip=5)
    for count in (7, 400):
        rows = people(count)
        write_rows("long.csv", [HEADER, *rows])
        bound = rows[4][2]
        answer = ask("long.csv", f"how many score over {bound}")
        slips = int(answer["answer"]) - sum(score > bound for *_, score in rows)
        assert (slips, answer["doubt"]) == (
            (1, "the question's words point to other rows") if count == 7 else (0, None)
        )
    assert answer["rows_read"] < 100 and answer["partial"]


def test_questions_are_read_literally_or_doubted():
    literal_model("NONE")
    random = Random(0)
    staff = pandas.DataFrame(people(300), columns=["name", "town", "salary"])
    staff["salary"] += 100
    staff["age"] = [random.randint(20, 66) for _ in staff.index]
    staff["joined"] = [date(2018, 1, 1) + timedelta(days) for days in random.sample(range(2000), len(staff))]
    staff.to_csv("staff.csv", index=False)
    name, town, salary, age, joined = (staff[column] for column in staff)
    day, known = pandas.to_datetime(joined), staff.iloc[150]
    expected = {
        "who in oslo earns over 2,000": name[(town == "oslo") & (salary > 2000)],
        "who earns no more than 1k and is 60 or older": name[(salary <= 1000) & (age >= 60)],
        "which names have an age between 30 and 32": name[age.between(30, 32)],
        "list the salary of people over 64": salary[age > 64],
        "names with salary >= 2900": name[salary >= 2900],
        "who joined in March 2020": name[(day.dt.year == 2020) & (day.dt.month == 3)],
        "who is not from oslo or lima": name[~town.isin(["oslo", "lima"])],
        f"who has the same age as {known['name']}": name[(age == known.age) & (staff.index != 150)],
        f"who is younger than {known['name']}": name[age < known.age],
        f"who is listed after {known['name']}": name[[151]],
        f"how old is {known['name']}": age[[150]],
        "who in rome has the lowest salary": name[[salary[town == "rome"].idxmin()]],
        "who is oldest": name[age == age.max()],
        "who joined first": name[[day.idxmin()]],
        "what is the second highest salary": salary.nlargest(2)[1:],
        "top 3 names by salary": name[salary.nlargest(3).index.sort_values()],
        "which town has the highest average age": [age.groupby(town).mean().idxmax()],
        "which town has the lowest total salary": [salary.groupby(town).sum().idxmin()],
        "which town has the most people": [town.value_counts().idxmax()],
    }
    doubted = {
        "what is the salary of Zoe": 'the table has no "Zoe"',
        "who in oslo has the median salary": 'no account of "median"',
        "how wealthy is oslo": "which column",
        "who is the best": '"age" was taken',
        "who in oslo has an age above 90": "no row",
    }
    answers = pawl_json("ask", "start", "staff.csv", stdin="\n\n".join([*expected, *doubted]))
    answers = dict(zip([*expected, *doubted], answers, strict=True))
    for question, cells in expected.items():
        assert (answers[question]["answer"], answers[question]["doubt"]) == (", ".join(map(str, cells)), None), question
    for question, doubt in doubted.items():
        assert doubt in answers[question]["doubt"], question
    talk = pawl_json("ask", "start", "staff.csv", stdin="who is from oslo\nwhich of them earns least\nand the age")
    assert talk[-1]["answer"] == str(age[salary[town == "oslo"].idxmin()])
    assert pawl("ask", "start", "staff.csv", "who is the best").stdout.splitlines()[1].startswith("(unsure: ")


def test_codes_blanks_and_verbs_are_read_across_tables():
    literal_model("NONE")
    Path("fleet").mkdir()
    write_rows("fleet/cars.csv", [["car", "driver"], ["FL-1", "ann"], ["FL-2", ""], ["FL-3", "bob"]])
    write_rows("fleet/jobs.csv", [["job", "car", "cost"], *([f"WO-{10 + i}", f"FL-{1 + i % 3}", i] for i in range(9))])
    assert [ask("fleet", "who drives FL-3")[key] for key in ("answer", "doubt")] == ["bob", None]
    assert [ask("fleet", "which car has no driver")[key] for key in ("answer", "doubt")] == ["FL-2", None]
    assert [ask("fleet", "what did WO-99 cost")[key] for key in ("answer", "doubt")] == ["", 'the table has no "WO-99"']
    assert ask("fleet", "which cost more, WO-14 or WO-12")["answer"] == "WO-14"
    assert "which column" in ask("fleet/jobs.csv", "who drives FL-3")["doubt"]


@pytest.mark.parametrize(
    "areas, beside, smallest",
    [(["1.205", "850"], "2,5", "bob"), (["1.205", "850"], "2.5", "ann"), (["1.200", "850"], "x", "bob")],
)
def test_the_table_shows_what_a_point_means_where_its_column_does_not(areas, beside, smallest):
    literal_model("NONE")
    write_rows("a.csv", [["name", "area", "note"], ["ann", areas[0], beside], ["bob", areas[1], beside]], ";")
    assert ask("a.csv", "which name has the smallest area")["answer"] == smallest


def test_cells_and_operators_are_derived_from_answers_in_a_long_table():
    rows = people(400)
    write_rows("long.csv", [HEADER, *rows])
    in_oslo = [score for _, town, score in rows if town == "oslo"]
    asked = {  # the operator, the answer, and what a selected cell may say
        f"what is the town of {rows[398][0]}": (0, rows[398][1], {rows[398][1]}),
        "what is the total score of oslo": (1, sum(in_oslo), set(map(str, in_oslo))),
        "how many from lima": (
            3,
            sum(town == "lima" for _, town, _ in rows),
            {w for row in rows if row[1] == "lima" for w in row[0].split()},
        ),
    }
    examples = untrained_examples([["long.csv", question, answer] for question, (_, answer, _) in asked.items()])
    allowed = {operator: texts for operator, _, texts in asked.values()}
    assert sorted(example["operator"] for example in examples) == [0, 1, 3]
    for example in examples:
        pieces = (VOCABULARY[i] for i, label in zip(example["source"], example["labels"], strict=True) if label)
        selected = " ".join(pieces).replace(" ##", "").split()
        assert selected and set(selected) <= allowed[example["operator"]] and len(example["source"]) < 100


def test_a_bert_learns_lookups_in_tables_that_it_never_saw_and_resumes_exactly():
    saved_bert()
    for split, rows in (("questions", people(200, seed=1)), ("held-out", people(1000, seed=2))):
        write_rows(f"{split}.csv", [HEADER, *rows])
        chosen = [(row, 1 + i % 2) for i, row in enumerate(rows[:: len(rows) // 40])]
        lines = [[f"{split}.csv", f"what is the {HEADER[c]} of {row[0]}", row[c]] for row, c in chosen]
        write_rows(f"{split}.tsv", [["table", "question", "answer"], *lines], "\t")
    words = [*TRAIN, "model.name=bert", "data.valid=none", "optim.total_steps=120"]
    pawl(*words, "out=whole")
    assert pawl_json("eval", "whole", "data.valid=held-out.tsv")[0]["denotation_accuracy"] >= 90
    pawl(*words, "out=parts", "stop.step=13")
    pawl(*words, "out=parts")
    assert Path("whole/model/model.safetensors").read_bytes() == Path("parts/model/model.safetensors").read_bytes()
