"""pawl convert, on files that PyTorch, accelerate and both versions of transformers wrote."""

import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import transformers
from harness import pawl, pawl_json, refusal, under_transformers4
from model_zoo import FAMILIES, load_whole, logits_of, tiny_model
from safetensors.torch import load_file, save_file
from tiny_runs import files_of, sentences, write_text

Q = "encoder.block.1.layer.0.SelfAttention.q.weight"


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def folder_with(tensors, config=None, name="source", **changes):
    Path(name).mkdir()
    save_file({key: value.detach().clone() for key, value in tensors.items()}, f"{name}/model.safetensors")
    if config:
        Path(name, "config.json").write_text(json.dumps(config.to_dict() | changes))
    return name


def assert_holds(folder, model, dtype=torch.float32):
    written, expected = load_file(f"{folder}/model.safetensors"), dict(model.named_parameters())
    assert written.keys() == expected.keys()
    for name, tensor in expected.items():
        assert written[name].dtype == dtype and torch.equal(written[name], tensor.to(dtype)), name


def tied_and_unscaled():
    model = tiny_model("t5-1.1")
    model.lm_head.weight = model.shared.weight
    return model


VERSION_4 = """
import json, sys, torch
sys.path.insert(0, sys.argv[1])
from harness import pawl
from model_zoo import *
root, original, converted = sys.argv[2], {}, {}
for family in FAMILIES:
    model = tiny_model(family)
    model.save_pretrained(f"{root}/4-{family}", safe_serialization=family == "mt5", max_shard_size="60KB")
    original[f"4-{family}"] = logits_of(model)
    pawl("convert", f"{root}/4-{family}", f"{root}/converted/4-{family}")
for name in [*original, *sys.argv[3:]]:
    converted[name] = logits_of(load_whole(f"{root}/converted/{name}"))
from transformers import AutoModelForCausalLM, AutoTokenizer
losses, text = {}, open(f"{root}/one.txt").read()
for name in ("gpt2-tiny", "gptj-tiny"):
    tokenizer = AutoTokenizer.from_pretrained(f"{root}/{name}/model")
    ids = torch.tensor([[*tokenizer(text).input_ids, tokenizer.eos_token_id]])
    losses[name] = AutoModelForCausalLM.from_pretrained(f"{root}/{name}/model")(ids, labels=ids).loss.item()
print(json.dumps([original, converted | losses]))
"""
LANGUAGE_MODELS = ["gpt2-tiny", "gptj-tiny"]

# Version 5 scales every umT5, whatever its config says, so it has no umT5 in common with version 4.
SAVED_BY_5 = [f"5-{family}" for family in FAMILIES if family != "umt5"] + ["5-tied-unscaled"]
SAVED_BY_4 = [f"4-{family}" for family in FAMILIES]


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """Every family, saved by both versions and converted; the originals' logits; the conversions' under version 4.
    Version 4 is slow to start, so the same process gives the losses of the language models."""
    root, original = tmp_path_factory.mktemp("zoo"), {}
    for name in SAVED_BY_5:
        model = tiny_model(name[2:]) if name[2:] in FAMILIES else tied_and_unscaled()
        model.save_pretrained(root / name)
        original[name] = logits_of(model)
        pawl("convert", root / name, root / "converted" / name)
    write_text(root / "text.txt", count=60)
    (root / "one.txt").write_text(sentences(1)[0])
    brief = ["vocab.size=300", "data.input_length=24", "optim.total_steps=3", "optim.base_lr=0.01", "threads=1"]
    for name in LANGUAGE_MODELS:
        pawl("train", f"model.name={name}", f"data.train={root}/text.txt", *brief, f"out={root / name}")
    more, under_4 = under_transformers4(VERSION_4, Path(__file__).parent, root, *SAVED_BY_5)
    return root, original | more, under_4


@pytest.mark.parametrize("name", SAVED_BY_4 + SAVED_BY_5)
def test_both_versions_of_transformers_get_the_original_logits(zoo, name):
    root, original, under_4 = zoo
    torch.testing.assert_close(torch.tensor(under_4[name]), torch.tensor(original[name]))
    model = load_whole(root / "converted" / name)
    scale = model.config.d_model**-0.5 if name == "4-umt5" else 1
    torch.testing.assert_close(torch.tensor(logits_of(model)), scale * torch.tensor(original[name]))


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_version_4_gets_our_loss_from_a_language_model(zoo, name):
    root, _, under_4 = zoo
    (ours,) = pawl_json("eval", root / name / "model", f"data.valid={root}/one.txt")
    assert under_4[name] == pytest.approx(ours["loss"], rel=1e-5)


@pytest.mark.parametrize("name", SAVED_BY_4 + SAVED_BY_5)
def test_converting_our_own_folder_changes_no_byte(zoo, name):
    ours = zoo[0] / "converted" / name
    pawl("convert", ours, "again")
    assert files_of("again") == files_of(ours)
    assert "transformers_version" not in config_of(ours) and "_name_or_path" not in config_of(ours)
    generation = transformers.GenerationConfig.from_pretrained(ours)
    assert (generation.decoder_start_token_id, generation.eos_token_id) == (0, 2 if "codet5" in name else 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
def test_pytorch_files_convert_to_equal_tensors(dtype, options):
    model = tiny_model("t5-1.1").to(dtype)
    state = model.state_dict()
    # As TensorFlow's checkpoints were converted, and as views of one flat buffer are saved.
    state["lm_head.weight"] = state["lm_head.weight"].t().contiguous().t()
    k = Q.replace(".q.", ".k.")
    state[Q], state[k] = torch.cat([state[Q], state[k]], dim=1).chunk(2, dim=1)
    state["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"] = torch.ones(8, 3)
    model.config.save_pretrained("source")
    torch.save(state, "source/modèle.bin", **options)
    pawl("convert", "source/modèle.bin", "out")
    assert_holds("out", model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_shards_convert_to_equal_tensors(dtype):
    model = tiny_model("t5-1.1").to(dtype)
    model.save_pretrained("source", max_shard_size="20KB")
    assert Path("source/model.safetensors.index.json").exists()
    pawl("convert", "source", "out")
    assert_holds("out", model)
    assert load_whole("out").dtype == torch.float32


def test_bf16_is_rounded_as_pytorch_rounds():
    model = tiny_model("t5-1.1")
    with torch.no_grad():
        model.shared.weight[0, :6] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -1e-40, torch.inf, -0.0])
    model.save_pretrained("source")
    (result,) = pawl_json("convert", "source", "out", "dtype=bf16")
    assert result == {"folder": "out", "parameters": model.num_parameters(), "dtype": "bf16", "tokenizer": False}
    assert_holds("out", model, torch.bfloat16)
    assert load_whole("out").dtype == torch.bfloat16


def test_the_embedding_is_found_under_any_of_its_names():
    model = tiny_model("t5-1.0")
    tensors = dict(model.named_parameters())
    embedding = tensors.pop("shared.weight")
    for name in ["encoder.embed_tokens", "decoder.embed_tokens", "lm_head"]:
        pawl("convert", folder_with(tensors | {f"{name}.weight": embedding}, model.config, name), f"{name}-out")
        assert_holds(f"{name}-out", model)


def test_a_missing_head_is_tied_with_a_warning():
    model = tied_and_unscaled()
    source = folder_with(dict(model.named_parameters()), model.config, tie_word_embeddings=False)
    assert "the head is tied to shared.weight" in pawl("convert", source, "out").stderr
    assert logits_of(load_whole("out")) == logits_of(model)


def test_our_untied_head_stays_untied_when_it_equals_the_embedding():
    model = tiny_model("t5-1.1")
    pawl("convert", folder_with(model.state_dict(), model.config), "ours")
    tensors = load_file("ours/model.safetensors")
    save_file(tensors | {"lm_head.weight": tensors["shared.weight"].clone()}, "ours/model.safetensors")
    assert pawl_json("convert", "ours", "again")[0]["parameters"] == model.num_parameters()
    assert config_of("again") == config_of("ours")


@pytest.mark.parametrize(
    "changes, words",
    [
        ({Q: None}, f"lacks the tensor {Q} [15, 24]"),
        ({Q: torch.ones(24, 15)}, f"{Q} has the shape [24, 15], but the config needs [15, 24]"),
        ({"classifier.weight": torch.ones(2)}, "classifier.weight, which the config has no use for"),
        ({"decoder.embed_tokens.weight": torch.ones(384, 24)}, "shared.weight and decoder.embed_tokens.weight differ"),
        ({f"module.{Q}": torch.ones(15, 24)}, f"{Q} twice"),
        ({Q: torch.ones(15, 24, dtype=torch.int8)}, "its type is I8"),
    ],
)
def test_no_tensor_is_missing_misshapen_or_unused(changes, words):
    model = tiny_model("t5-1.1")
    tensors = {name: tensor for name, tensor in (model.state_dict() | changes).items() if tensor is not None}
    assert words in refusal("convert", folder_with(tensors, model.config), "new/out")
    assert os.listdir() == ["source"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_that_would_run_code_is_refused_by_name():
    torch.save({"shared.weight": MakesAFolder()}, "zip.bin")
    Path("plain.bin").write_bytes(pickle.dumps(MakesAFolder()))
    torch.save(torch.nn.Linear(2, 2), "module.bin")
    assert "posix.mkdir" in refusal("convert", "zip.bin", "out")
    assert "posix.mkdir" in refusal("convert", "plain.bin", "out")
    assert "torch.nn.modules.linear.Linear" in refusal("convert", "module.bin", "out")
    assert not Path("ran").exists()


def test_an_archive_written_again_is_read_in_place_or_refused():
    model = tiny_model("t5-1.0")
    torch.save(model.state_dict(), "saved.bin")
    for name, method in [("zip64.bin", zipfile.ZIP_STORED), ("deflated.bin", zipfile.ZIP_DEFLATED)]:
        with zipfile.ZipFile("saved.bin") as saved, zipfile.ZipFile(name, "w", method) as copy:
            for member in reversed(saved.namelist()):
                with copy.open(member, "w", force_zip64=True) as out:
                    out.write(saved.read(member))
    pawl("convert", "zip64.bin", "out")
    assert_holds("out", model)
    assert "is compressed" in refusal("convert", "deflated.bin", "out2")


@pytest.mark.parametrize(
    "family, prefix", [("t5-1.0", "module."), ("byt5", "_orig_mod."), ("umt5", "_orig_mod.module.")]
)
def test_bare_weights_tell_their_own_shape(family, prefix):
    model = tiny_model(family)
    Path("checkpoint-pt-5").mkdir()
    torch.save(
        {prefix + name: value for name, value in model.state_dict().items()}, "checkpoint-pt-5/pytorch_model.bin"
    )
    said = pawl("convert", "checkpoint-pt-5", "out").stderr
    assert "d_model 24, d_kv 5" in said and "relative_attention_max_distance 128" in said
    assert "convert again with model.tokenizer=" in said
    assert_holds("out", model)
    assert logits_of(load_whole("out")) == logits_of(model)


def test_a_nanot5_run_lends_its_settings():
    model = tiny_model("t5-1.1")
    folder_with(dict(model.named_parameters()), name="checkpoint-pt-5")
    Path(".hydra").mkdir()
    Path(".hydra/config.yaml").write_text(
        "model:\n  name: google/t5-v1_1-small\n  overwrite:\n    dropout_rate: 0.0\n"
        "    relative_attention_max_distance: 6\n"
    )
    said = pawl("convert", "checkpoint-pt-5", "out").stderr
    assert "model.tokenizer=google/t5-v1_1-small" in said and "max_distance 128" not in said
    assert config_of("out")["dropout_rate"] == 0
    assert logits_of(load_whole("out")) == logits_of(model)


def test_a_config_and_weights_may_come_from_different_places():
    model = tiny_model("t5-1.1")
    model.config.save_pretrained("config")
    bare = folder_with(model.state_dict())
    pawl("convert", bare, "by-file", "model.config=config/config.json")
    pawl("convert", "config", "by-path", f"model.checkpoint_path={bare}/model.safetensors")
    assert files_of("by-file") == files_of("by-path")
    assert logits_of(load_whole("by-file")) == logits_of(model)


def test_a_tokenizer_is_added_if_it_fits():
    transformers.ByT5Tokenizer().save_pretrained("bytes")
    pawl("convert", folder_with(tiny_model("byt5").state_dict()), "out", "model.tokenizer=bytes")
    assert transformers.AutoTokenizer.from_pretrained("out")("é").input_ids == [198, 172, 1]
    small = folder_with(tiny_model("byt5", vocab_size=380).state_dict(), name="small")
    assert "384 ids, but vocab_size is only 380" in refusal("convert", small, "out2", "model.tokenizer=bytes")


def test_config_keys_are_overwritten_and_added():
    tiny_model("t5-1.0").save_pretrained("source")
    pawl("convert", "source", "out", "model.overwrite.feed_forward_proj=gelu", "model.add_config.note=mine")
    assert (config_of("out")["dense_act_fn"], config_of("out")["note"]) == ("gelu", "mine")
    assert "the nearest is dropout_rate" in refusal("convert", "source", "x", "model.overwrite.dropout_rat=0")
    assert "model.overwrite.d_ff" in refusal("convert", "source", "x", "model.add_config.d_ff=8")
    assert "the config needs [8, 24]" in refusal("convert", "source", "x", "model.overwrite.d_ff=8")


def test_a_name_that_is_nothing_gets_a_sentence():
    Path("runs/empty").mkdir(parents=True)
    Path("runs/mamba").mkdir()
    Path("runs/mamba/config.json").write_text('{"model_type": "mamba"}')
    for name, words in [
        ("t5-tinny", "the nearest preset is t5-tiny"),
        ("t5-tiny", "it is a preset"),
        ("runs/bokos", "there is no folder or file runs/bokos"),
        ("./gone", "there is no folder or file ./gone"),
        ("pytorch_model.bin", "there is no folder or file"),
        ("runs/empty", "holds no config.json"),
        ("runs/mamba", "model_type is mamba"),
    ]:
        assert words in refusal("convert", name, "out", env={"HF_HUB_OFFLINE": "1"})


def test_a_folder_in_use_is_not_written_over():
    tiny_model("t5-1.0").save_pretrained("source")
    before = files_of("source")
    assert "source" in refusal("convert", "source", "source")
    assert files_of("source") == before


def test_a_real_model_keeps_its_logits_and_tokens(hub_model):
    source = hub_model("google/flan-t5-small")
    pawl("convert", source, "out")
    assert logits_of(load_whole("out")) == logits_of(load_whole(source))
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(folder) for folder in ("out", source))
    assert ours("A <extra_id_0> step.").input_ids == theirs("A <extra_id_0> step.").input_ids
    shutil.rmtree("out")  # pytest keeps its scratch folders
