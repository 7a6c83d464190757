"""model/README.md, as huggingface_hub and a Markdown parser read it."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import yaml
from harness import logged, pawl
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from mock_hub import MockHub
from tiny_runs import ON_TEXT, files_of, sentences, write_text


@pytest.fixture(autouse=True)
def text():
    write_text()


def card_of(run):
    return ModelCard.load(Path(run, "model/README.md"))


def parsed(card):
    return MarkdownIt("commonmark").enable("table").parse(card.text)


def recipe_of(card):
    (block,) = [token.content for token in parsed(card) if token.type == "fence"]
    return block


def test_it_has_the_scores_and_a_recipe_that_trains_the_same_model():
    pawl(*ON_TEXT, "optim.name=adafactor", "seed=7", "eval.every_steps=2", "out=run")
    card, last = card_of("run"), logged("run", "eval")[-1]
    assert (card.data.library_name, card.data.base_model) == ("transformers", None)
    scores = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert scores == pytest.approx({"loss": last["loss"], "accuracy": last["accuracy"]}, rel=1e-4)
    assert f"| `loss` | {last['loss']:.5g} | {last['examples']} |" in card.text
    assert f"on {last['examples']} held-out" in card.text
    assert f"{Path('text.txt').stat().st_size / 1024:.1f} KiB in 1 file" in card.text

    Path("recipe.yaml").write_text(recipe_of(card))
    pawl("train", "recipe.yaml", "data.train=text.txt", "out=again")
    assert files_of("again/model") == files_of("run/model")


@pytest.mark.parametrize("amount", ["none", "0.25", "7"])
def test_the_recipe_holds_out_what_the_run_did(amount):
    pawl(*ON_TEXT, f"data.valid={amount}", "out=run")
    card = card_of("run")
    assert str(yaml.safe_load(recipe_of(card))["data.valid"]) == amount
    assert ("that were held out" in card.text) == (amount != "none")


def test_it_holds_no_path_and_does_not_depend_on_them(tmp_path):
    pawl(*ON_TEXT, "out=first-base")
    shutil.copytree("first-base", "runs/second-base")
    shutil.copy("text.txt", "renamed.txt")
    tune = ["train", "model.random_init=false", "data.input_length=24", "optim.total_steps=3", "optim.batch_size=4"]
    pawl(*tune, f"model.name={tmp_path}/first-base", "model.tokenizer=first-base/model", "data.train=text.txt", "out=a")
    pawl(*tune, "model.name=runs/second-base", "data.train=renamed.txt", "out=b", "stop.step=1", "threads=1")
    shutil.rmtree("runs")  # its name now looks like a hub id
    pawl("train", "out=b")
    assert files_of("a/model") == files_of("b/model")
    assert "from stored weights" in card_of("a").text and "-base" not in card_of("b").content


def test_it_names_what_came_from_the_hub():
    pawl(*ON_TEXT, "out=base")
    rows = "\n".join(json.dumps({"text": line}) for line in sentences(100))
    with MockHub() as hub:
        hub.publish("models/me/base", files_of("base/model"))
        commit = hub.publish("datasets/me/texts", {"train.json.gz": gzip.compress(rows.encode())})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": "home", "HF_HUB_CACHE": "home/hub", "HF_HUB_OFFLINE": "0"}
        run = ["train", "model.name=me/base@main", "lora.rank=2", "data.train=hf://datasets/me/texts", "out=run"]
        pawl(*run, "data.input_length=24", "optim.batch_size=2", "optim.total_steps=2", "eval.steps=0", env=env)
        card = card_of("run")
        assert (card.data.library_name, card.data.base_model, card.data.datasets) == ("peft", "me/base", ["me/texts"])
        assert commit in card.text and "not evaluated" in card.text and card.data.eval_results is None
        assert yaml.safe_load(recipe_of(card))["model.name"] == "me/base@main"
        pawl("train", "out=run", "lora.merge=true", env=env)
    assert card_of("run").data.library_name == "transformers" and "merged" in card_of("run").text


def test_a_template_stays_text():
    template = "```\n---\n<script>x</script> `` | [a](b)\n````\n# {source}"
    pawl(*ON_TEXT, "out=base")
    Path("pairs.jsonl").write_text(json.dumps({"source": "abc", "target": "def"}) + "\n")
    entry = json.dumps([{"path": "pairs.jsonl", "template": template}, {"path": "pairs.jsonl"}])
    pawl("train", "task=ft", "model.name=base", f"data.train={entry}", f"data.template={template}", "out=run")
    card = card_of("run")
    assert yaml.safe_load(recipe_of(card))["data.template"] == template
    assert "tk_instruct" not in recipe_of(card)
    inline = [child for token in parsed(card) for child in token.children or []]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert {"template": template} in [json.loads(token.content) for token in inline if token.content.startswith("{")]


def test_it_says_which_steps_were_under_another_recipe():
    pawl(*ON_TEXT, "out=parent", "stop.step=4")
    pawl("train", "resume_from=parent", "out=same")
    pawl("train", "resume_from=parent", "optim.base_lr=0.001", "out=changed")
    assert "The first 4 were another run's" in card_of("changed").text
    assert "another run" not in card_of("same").text


def test_it_may_be_edited_and_the_edit_is_never_lost():
    pawl(*ON_TEXT, "out=run")
    pawl(*ON_TEXT, "out=run", "optim.total_steps=8")
    assert "for 8 steps" in card_of("run").text and not Path("run/model.old").exists()

    Path("run/model/README.md").write_text("mine")
    before = files_of("run")
    for command in (["train", "out=run"], ["inspect", "run"], ["generate", "run/model", "abc"]):
        assert "warning" not in pawl(*command).stderr
    assert files_of("run") == before
    pawl("train", "out=run", "optim.total_steps=10")
    assert Path("run/model.old/README.md").read_text() == "mine"


def test_it_claims_no_library_that_lacks_the_model_and_no_data_that_was_not_read():
    sizes = ["model.overwrite.vocab_size=64", "data.input_length=8", "optim.batch_size=1", "optim.total_steps=1"]
    pawl("train", "model.name=DenseLmTinyP", "data.train=synthetic", *sizes, "out=run")
    assert card_of("run").data.library_name is None and "Synthetic rows" in card_of("run").text
