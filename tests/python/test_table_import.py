"""Starting TAPAS from a checkpoint that TensorFlow wrote, and from BERT."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from harness import ROOT, logged, pawl, pawl_json, refusal
from safetensors.torch import load_file, save_file
from t5_reference import trained_weights
from table_reference import TRAIN, VOCABULARY, saved_model, write_questions, write_rows

MAKER = runpy.run_path(str(ROOT / "tests/tensorflow/make.py"))


@pytest.fixture(autouse=True)
def release(in_scratch_folder):
    shutil.copytree(ROOT / "tests/tensorflow/release", "release")


def released_weights():
    """What TensorFlow was given to save, under transformers' names."""
    weights = {}
    for name, shape in MAKER["shapes"]().items():
        values = torch.from_numpy(MAKER["values"](name, shape))
        key = name + "/weight" * name.split("/")[-1].startswith(("word", "position", "token_type"))
        for theirs, ours in {"bert": "tapas", "layer_": "layer.", "kernel": "weight", "gamma": "weight"}.items():
            key = key.replace(theirs, ours)
        weights[key.replace("beta", "bias").replace("/", ".")] = values.T if name.endswith("kernel") else values
    return weights


@pytest.mark.parametrize("name", ["release", "release/model.ckpt", "release/model.ckpt.index"])
def test_a_release_converts_to_equal_tensors(name):
    pawl("convert", name, "converted")
    torch.testing.assert_close(load_file("converted/model.safetensors"), released_weights(), rtol=0, atol=0)
    model, report = transformers.TapasForQuestionAnswering.from_pretrained("converted", output_loading_info=True)
    assert not any(report.values())
    assert (model.config.hidden_act, model.config.reset_position_index_per_cell) == ("gelu_new", False)
    assert transformers.AutoTokenizer.from_pretrained("converted").tokenize("ab") == ["a", "##b"]


def test_a_stored_step_never_stops_a_fine_tune():
    assert "200000" in pawl("inspect", "release/model.ckpt").stdout.replace(",", "")
    write_questions(8)
    words = [*TRAIN, "data.valid=none", "optim.total_steps=20"]
    before = released_weights()
    for start, out in [("release", "first"), ("first", "second")]:
        pawl(*words, f"model.name={start}", f"out={out}")
        assert [record["step"] for record in logged(out)][-1] == 20
        after = trained_weights(out)
        assert not torch.equal(after["output_weights"], before["output_weights"])
        before = after
    assert len(pawl_json("ask", "second", "0.csv", "who?")[0]["cell_probabilities"][0]) == 3


def test_the_originals_config_decides_heads_and_positions():
    Path("release").rename("tapas_sqa_reset")
    assert '"_reset", so they do ' in pawl("convert", "tapas_sqa_reset", "by-name").stderr
    assert json.loads(Path("by-name/config.json").read_text())["reset_position_index_per_cell"]

    config = {"bert_config": json.loads(Path("tapas_sqa_reset/bert_config.json").read_text())}
    config |= {"num_aggregation_labels": 4, "cell_select_pref": 0.25, "agg_temperature": 2.0, "span_prediction": "none"}
    Path("tapas_sqa_reset/tapas_config.json").write_text(json.dumps(config))
    said = pawl("convert", "tapas_sqa_reset", "by-config").stderr
    assert "start fresh: aggregation_classifier.weight, aggregation_classifier.bias" in said
    read = transformers.TapasConfig.from_pretrained("by-config")
    assert (read.cell_selection_preference, read.aggregation_temperature) == (0.25, 2.0)
    assert not read.reset_position_index_per_cell

    Path("tapas_sqa_reset/tapas_config.json").write_text(json.dumps(config | {"span_prediction": "boundary"}))
    assert "does not implement span_prediction" in refusal("convert", "tapas_sqa_reset", "refused")


@pytest.mark.parametrize("file", ["model.ckpt.index", "model.ckpt.data-00000-of-00001"])
def test_damage_is_found(file):
    whole = Path("release", file).read_bytes()
    for damaged in (whole[:40] + bytes([whole[40] ^ 1]) + whole[41:], whole[: len(whole) // 2]):
        Path("release", file).write_bytes(damaged)
        assert "model.ckpt" in refusal("convert", "release", "converted")
        assert not Path("converted").exists()


def test_a_release_needs_its_config():
    Path("release/bert_config.json").rename("elsewhere.json")
    assert "model.config=" in refusal("convert", "release", "converted")
    pawl("convert", "release", "converted", "model.config=elsewhere.json")
    torch.testing.assert_close(load_file("converted/model.safetensors"), released_weights(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["BertModel", "BertForPreTraining", "BertForSequenceClassification"])
def test_bert_gives_its_encoder_and_the_rest_is_listed(kind):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    bert = getattr(transformers, kind)(transformers.BertConfig(vocab_size=len(VOCABULARY), **shape))
    bert.save_pretrained("start")
    Path("start/vocab.txt").write_text("\n".join(VOCABULARY).replace("[EMPTY]", "[unused0]") + "\n")
    write_questions(4)
    said = pawl(*TRAIN, "data.valid=none", "optim.base_lr=0", "optim.total_steps=1", "out=run").stderr
    tapas, report = transformers.TapasForQuestionAnswering.from_pretrained("run/model", output_loading_info=True)
    assert not any(report.values()) and not tapas.config.reset_position_index_per_cell
    kept = {
        "tapas." + name.replace("token_type_embeddings", "token_type_embeddings_0"): weight
        for name, weight in bert.base_model.named_parameters()
    }
    fresh = said.split("start fresh: ")[1].splitlines()[0].split(", ")
    for name, weight in tapas.named_parameters():
        assert torch.equal(weight, kept[name]) if name in kept else name in fresh, name
    assert not kept.keys() & set(fresh)
    write_rows("boats.csv", [["Boat", "Length"], ["Tern", 12], ["Gull", ""]])
    write_rows("blank.csv", [["table_file", "question", "coordinates"], ["boats.csv", "how", "(0, 1), (1, 1)"]])
    assert tapas.config.table_encoding == "pawl"
    assert pawl_json("inspect", "blank.csv", "model.name=run")[0]["usable"] == 1  # a blank cell can be an answer


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_the_position_ids_of_older_files_are_passed_over(file):
    weights = saved_model(transformers.TapasForQuestionAnswering).state_dict()
    Path("start/model.safetensors").unlink()
    older = weights | {"tapas.embeddings.position_ids": torch.arange(96).expand(1, -1)}
    save_file(older, f"start/{file}") if file.endswith("safetensors") else torch.save(older, f"start/{file}")
    pawl("inspect", "start")
    pawl("convert", "start", "converted")
    torch.testing.assert_close(load_file("converted/model.safetensors"), weights, rtol=0, atol=0)
