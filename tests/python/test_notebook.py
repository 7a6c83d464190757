"""docs/tutorial.ipynb in a real kernel, where a tiny folder of that name takes the place of the hub's model."""

from pathlib import Path

from harness import PROCESS_SECONDS, ROOT, logged, pawl
from tiny_runs import ON_TEXT, sentences


def test_the_tutorial_runs(monkeypatch):
    import nbclient
    import nbformat

    Path("text.txt").write_text("\n".join(sentences(200)))
    pawl(*ON_TEXT, "out=tiny")
    Path("google").mkdir()
    Path("tiny/model").rename("google/flan-t5-small")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('"runs/dates"}', '"runs/dates", "optim.total_steps": 12, "threads": 1}')
    nbclient.execute(notebook, timeout=PROCESS_SECONDS)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(text for output in outputs for text in output.get("data", {}).values())
    assert shown.index("status='stopped', step=10") < shown.index("status='complete', step=12")
    assert all(part in shown for part in ("exact_match", "<iframe", "<th>prediction</th>"))
    assert [record["step"] for record in logged("runs/dates")] == list(range(1, 13))
