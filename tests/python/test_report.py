"""pawl report: what the page holds. How it looks is for a person with a browser; see docs/internals/development.md."""

import json
import shutil
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path
from random import Random
from statistics import mean
from xml.etree.ElementTree import TreeBuilder

import pytest
from harness import ROOT, logged, pawl, pawl_json, refusal
from tiny_runs import ON_TEXT, files_of, write_text

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror='alert(\"1\")'>&amp; %s%n"


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.builder = TreeBuilder()
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.root = self.builder.close()
        self.runs = json.loads(self.root.find(".//script[@id='runs']").text)

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag == "meta":
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)

    def rows(self, selector):
        return [["".join(cell.itertext()) for cell in row] for row in self.root.findall(f".//{selector}//tr")]


def write_log(run, records):
    Path(run).mkdir()
    Path(run, "config.yaml").write_text("seed: 1\n")
    Path(run, "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def test_runs_side_by_side():
    write_text()
    common = [*ON_TEXT, "eval.every_steps=2", "threads=1"]
    pawl(*common, "out=a", "stop.step=2")
    pawl(*common, "out=a", "stop.step=5")
    pawl(*common, "out=a")
    pawl(*common, "out=b", "optim.name=adafactor", "model.overwrite.dropout_rate=0.1", "stop.step=3")
    before = files_of("a"), files_of("b")
    assert pawl_json("report", "a", "b") == [{"page": "report.html"}]
    assert (files_of("a"), files_of("b")) == before

    page = Page()
    assert [run["restarts"] for run in page.runs] == [[2, 5], []]
    for name, run in zip("ab", page.runs, strict=True):
        for split, figure in [("train", "loss"), ("train", "lr"), ("train", "grad_l2"), ("eval", "loss")]:
            points = [[record["step"], pytest.approx(record[figure], rel=1e-4)] for record in logged(name, split)]
            assert run[split][figure] == points
    assert logged("a")[0]["batch_tokens"] == 4 * (24 + 6)
    speeds = [record["batch_tokens"] / record["seconds_per_step"] for record in logged("a")]
    assert [speed for _, speed in page.runs[0]["train"]["tokens_per_second"]] == pytest.approx(speeds, rel=1e-4)

    _, first, second = page.rows("section[@id='overview']")
    best = min(logged("a", "eval"), key=lambda record: record["loss"])
    recent = logged("a")[-1]["loss"]
    assert first[:5] == ["a", "t5-tiny pt", "6 complete", f"{recent:#.4g}", f"{best['loss']:#.4g} at {best['step']}"]
    assert second[2] == "3 of 6"
    assert page.rows("table[@id='differences']") == [
        ["Setting", "a", "b"],
        ["model.overwrite.dropout_rate", "0.0", "0.1"],
        ["optim.name", "adamwscale", "adafactor"],
    ]


def test_a_restart_that_the_run_has_gone_back_behind_is_not_marked():
    write_text()
    for stop in (2, 4, 5):
        pawl(*ON_TEXT, "out=run", f"stop.step={stop}")
    for step in (4, 5):
        shutil.rmtree(f"run/checkpoints/step-{step}")
    pawl(*ON_TEXT, "out=run")
    pawl("report", "run")
    assert Page().runs[0]["restarts"] == [2]


@pytest.mark.parametrize("seed", range(4))
def test_thinning_keeps_every_span_s_mean_and_extremes(seed):
    random = Random(seed)
    first = random.choice([1, 383501])
    losses = {step: round(random.uniform(2, 3), 6) for step in range(first, first + random.randint(2049, 30000))}
    spikes = {step: random.choice([0.5, 90.0]) for step in list(losses)[random.randrange(100) :: 997]}
    losses |= spikes
    write_log("run", ({"split": "train", "step": step, "loss": loss} for step, loss in losses.items()))
    pawl("report", "run")

    rows, kept, next_step = Page().runs[0]["train"]["loss"], set(), first
    assert 1024 <= len(rows) <= 2048
    for row in rows:
        start, end, average, *extremes = row if len(row) > 2 else [row[0], *row * 3]
        span = [losses[step] for step in range(start, end + 1)]
        assert (start, average) == (next_step, pytest.approx(mean(span), rel=1e-4))
        assert extremes == [start + span.index(min(span)), min(span), start + span.index(max(span)), max(span)]
        kept |= {tuple(extremes[:2]), tuple(extremes[2:])}
        next_step = end + 1
    assert Page().rows("section[@id='overview']")[1][3] == f"{mean(list(losses.values())[-50:]):#.4g}"
    assert next_step == max(losses) + 1 and spikes.items() <= kept


def test_users_text_stays_text_and_nothing_is_fetched():
    name = MARKUP.replace("/", "|")
    write_log("other", [])
    write_log(name, [{"split": "eval", "step": 1, MARKUP: 1.5}])
    Path(name, "config.yaml").write_text(json.dumps({"task": MARKUP, "model": {"name": MARKUP}, MARKUP: [MARKUP]}))
    Path(name, "predictions").mkdir()
    prediction = json.dumps({"source": MARKUP, "references": [MARKUP], "prediction": MARKUP + "\0?"})
    Path(name, "predictions/step-1.jsonl").write_bytes(prediction.encode().replace(b"?", b"\xff") + b"\n")
    slices = [{"name": MARKUP, "cat": kind, "dur": 1000} for kind in ("step", "layer", "op")]
    Path(name, "trace.json").write_text("".join(json.dumps(event) + ",\n" for event in slices))
    pawl("report", name, "other")

    page = Page()
    assert page.runs[0]["eval"] == {MARKUP: [[1, 1.5]]} and name in page.root.find("title").text
    assert page.rows("section[@id='overview']")[1][:2] == [name, f"{MARKUP} {MARKUP}"]
    assert [MARKUP, json.dumps([MARKUP]), "–"] in page.rows("table[@id='differences']")
    assert [text for _, text in page.rows("section[@id='samples']")] == [MARKUP, MARKUP, MARKUP + "\ufffd\ufffd"]
    assert page.rows("section[@id='timing']")[0][1] == MARKUP
    elements = list(page.root.iter())
    assert [element.tag for element in elements].count("script") == 2
    assert not {"src", "href", "onerror"} & {attribute for element in elements for attribute in element.attrib}
    assert page.root.find("style").text.strip() == (ROOT / "src/tools/report/page.css").read_text().strip()
    script = page.root.find("script[@type='module']")
    assert script.text.strip() == (ROOT / "src/tools/report/page.js").read_text().strip()


def test_the_newest_predictions_of_runs_meet_at_their_example():
    for run, steps in [("a", (9, 10)), ("b", (3,))]:
        write_log(run, [])
        Path(run, "predictions").mkdir()
        for step in steps:
            lines = [{"source": f"s{i}", "references": [f"r{i}"], "prediction": f"{run}{step}"} for i in range(60)]
            lines[50] = {"question": "é" * 5000, "reference": "North", "answer": None}
            Path(run, f"predictions/step-{step}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    pawl("report", "a", "b")
    rows = Page().rows("section[@id='samples']")
    assert rows[4:8] == [["Source", "s10"], ["Reference", "r10"], ["a step 10", "a10"], ["b step 3", "b3"]]
    assert [text for _, text in rows[20:]] == ["é" * 1000 + " […] " + "é" * 1000, "North", "–", "–"]


def test_the_timing_table_adds_up_to_the_profile():
    (profile,) = pawl_json("profile", "model.name=t5-tiny", "optim.batch_size=2", "data.input_length=32", "out=traced")
    pawl("report", "traced")
    header, *layers, total = Page().rows("section[@id='timing']")
    by_op, by_layer = defaultdict(float), defaultdict(float)
    for op in profile["ops"]:
        by_op[op["name"]] += 1e3 * op["seconds"]
    for layer in profile["layers"]:
        by_layer[layer["name"].replace("block.0", "block.*").replace("block.1", "block.*")] += 1e3 * layer["seconds"]
    columns = header[1:-3]
    assert columns == sorted(by_op, key=by_op.get, reverse=True)[: len(columns)] and "matmul" in columns
    assert list(map(float, total[1:-3])) == pytest.approx([by_op[name] for name in columns], abs=0.06)
    assert {row[0]: float(row[-2]) for row in layers} == pytest.approx(by_layer, abs=0.06)


def test_a_live_or_edited_log():
    steps = [{"split": "train", "step": step, "loss": 1.0} for step in (1, 2, 2, 3)]
    write_log("run", [*steps, [], {"split": "train", "step": 4, "loss": None, "skipped": True}])
    with open("run/metrics.jsonl", "a") as log:
        log.write('{"split": "train", "step": 5, "lo')
    said = pawl("report", "run").stderr
    assert "metrics.jsonl, line 3" in said and "2 such lines" in said
    (run,) = Page().runs
    assert run["train"]["loss"] == [[1, 1], [2, 1], [3, 1]] and run["skipped"] == [[4, 1]]


def test_a_step_s_line_is_read_as_json_would_read_it():
    random = Random(0)
    lines, expected = [], []
    for step in range(1, 1001):
        loss = random.choice([-1, 1]) * 10 ** random.uniform(-30, 30) if step % 9 else random.randrange(9)
        members = random.sample([("split", "train"), ("step", step), ("loss", loss), ("steps", None)], 4)
        line = json.dumps(dict(members), separators=random.choice([(",", ":"), (" , ", " : ")]))
        cut = step % 5 == 0
        lines.append((line[: random.randrange(len(line))] if cut else line) + random.choice(["\n", "\r\n"]))
        expected += [] if cut else [[step, pytest.approx(loss, rel=1e-4)]]
    write_log("run", [])
    Path("run/metrics.jsonl").write_text("".join(lines))
    assert "200 such lines" in pawl("report", "run").stderr
    assert Page().runs[0]["train"] == {"loss": expected}


def test_where_the_page_goes():
    write_log("run", [])
    for out, path in [("run", "run/report.html"), ("run", "run/report.html"), ("new/page.html", "new/page.html")]:
        assert pawl("report", "run", f"out={out}").stdout == path + "\n"
        assert Page(path).runs
    edited = Path("new/page.html").read_text().replace("</title>", ", checked</title>")
    Path("new/page.html").write_text(edited)
    pawl("report", "run", "out=new/page.html")
    assert Path("new/page.html.old").read_text() == edited and not Path("run/report.html.old").exists()
    write_log("run2", [])
    pawl("report", ".", "out=all.html")
    assert [row[0] for row in Page("all.html").rows("section[@id='overview']")] == ["Run", "./run", "./run2"]
    Path("report.html").write_text("mine")
    assert "report.html exists" in refusal("report", "run")
    assert Path("report.html").read_text() == "mine"
    assert "no folder nowhere" in refusal("report", "run", "nowhere", "out=a.html")
    assert "new is not a run" in refusal("report", "new", "out=a.html")
    assert "usage" in refusal("report") and not Path("a.html").exists()
