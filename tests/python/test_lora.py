"""Adapters against PEFT, and what a run on a frozen base stores."""

import json
import math
import re
import shutil
from itertools import cycle
from pathlib import Path
from random import Random

import lm_reference
import peft
import pytest
import t5_reference
import torch
from harness import logged, pawl, pawl_json, refusal
from mock_hub import MockHub
from safetensors.torch import load_file, save_file
from t5_reference import random_pairs, relative_error, write_pairs
from tiny_runs import files_of, write_text

TRAIN = ["train", "task=ft", "data.train=pairs.jsonl", "optim.batch_size=5", "optim.grad_clip=0", "threads=1"]
NEW = [*TRAIN, "model.name=base", "lora.rank=3", "optim.total_steps=4", "optim.base_lr=0.01"]
PAIRS = random_pairs(Random(0), 6, 39, 12, 9)[1:]


IN_TRANSFORMERS = ["t5", "gpt2", "gptj", "gemma3_text"]
FAMILIES = [*IN_TRANSFORMERS, "dense_lm", "longt5"]
TRANSIENT_GLOBAL = {"encoder_attention_type": "transient-global", "local_radius": 2, "global_block_size": 4}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def saved_base(family="t5"):
    """The model that is written to base/, and the function that gives its loss."""
    shutil.rmtree("base", ignore_errors=True)
    if family.endswith("t5"):
        keys = TRANSIENT_GLOBAL if family == "longt5" else {}
        config = t5_reference.random_config(Random(1), model_type=family, **keys)
        return t5_reference.saved_model("base", config), t5_reference.loss_on
    relative = {"position_encoding": "relative", "feed_forward_proj": "gated-gelu", "attention_logit_cap": 0}
    config = lm_reference.random_config(Random(1), family, **(relative if family == "dense_lm" else {}))
    if family == "gpt2":
        config |= dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], 0.0)
    model = lm_reference.saved_model("base", config)
    if family == "dense_lm":
        model.config.to_dict = config.copy  # all that PEFT asks of a config
    return model, lm_reference.completion_loss


@pytest.fixture(autouse=True)
def pairs(in_scratch_folder):
    write_pairs("pairs.jsonl", PAIRS)


def adapted_by_peft(base, **options):
    """Saves adapters whose B is not zero, which would hide A's gradient."""
    model = peft.get_peft_model(base, peft.LoraConfig(r=3, lora_alpha=5, **options))
    for name, weight in model.named_parameters():
        if "lora_" in name:
            weight.data = (torch.randn(weight.shape) / 8).double()
        elif weight.requires_grad:  # modules_to_save
            weight.data = weight.data * 0.5
    model.peft_config["default"].base_model_name_or_path = "base"
    model.save_pretrained("theirs", save_embedding_layers=False)
    edit_tensors("theirs/adapter_model.safetensors", lambda name, tensor: tensor.float())
    return model.eval()


def edit_tensors(path, change):
    save_file({name: change(name, tensor) for name, tensor in load_file(path).items()}, path, {"format": "pt"})


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def held_out_loss(model, *words):
    return pawl_json("eval", model, "task=ft", "data.valid=pairs.jsonl", "threads=1", *words)[-1]["loss"]


@pytest.mark.parametrize(("family", "targets"), [("t5", None), *((family, "all-linear") for family in FAMILIES)])
def test_loss_gradients_and_merging_equal_pefts(family, targets):
    base, loss_on = saved_base(family)
    model = adapted_by_peft(base, target_modules=targets)
    loss = loss_on(model, PAIRS)
    loss.backward()
    factors = {name.replace(".default", ""): w for name, w in model.named_parameters() if w.requires_grad}
    assert held_out_loss("theirs") == pytest.approx(loss.item(), rel=1e-5)

    rate = 2**30  # one plain step then leaves the gradient, with all its digits, in the weights
    step = [*TRAIN, "model.name=theirs", "optim.total_steps=1", "optim.name=sgd", f"optim.base_lr={rate}"]
    for out, words in {"whole": [], "split": ["optim.grad_acc=2", "optim.recompute=layers"]}.items():
        pawl(*step, *words, f"out={out}")
        (record,) = logged(out)
        assert record["loss"] == pytest.approx(loss.item(), rel=1e-5)
        norm = math.hypot(*(weight.grad.norm().item() for weight in factors.values()))
        assert record["grad_l2"] == pytest.approx(norm, rel=1e-4)
        after = load_file(f"{out}/model/adapter_model.safetensors")
        assert after.keys() == factors.keys()
        for name, weight in factors.items():
            assert relative_error((weight.detach() - after[name]) / rate, weight.grad) < 1e-4, name

    pawl("convert", "theirs", "merged", "lora.merge=true")
    expected = model.merge_and_unload().state_dict()
    for name, tensor in load_file("merged/model.safetensors").items():
        assert relative_error(tensor.double(), expected[name]) < 1e-6, name


@pytest.mark.parametrize(
    ("family", "targets"), [("gpt2", "all-linear"), *((family, None) for family in IN_TRANSFORMERS)]
)
def test_peft_loads_what_was_trained(family, targets):
    base, loss_on = saved_base(family)
    before = loss_on(base, PAIRS).item()
    pawl(*NEW, *([f"lora.targets={targets}"] if targets else []), "data.valid=pairs.jsonl", "out=run")
    assert logged("run", "eval")[0]["loss"] == pytest.approx(before, rel=1e-5)
    ours = load_file("run/model/adapter_model.safetensors")
    model = peft.PeftModel.from_pretrained(base, "run/model")
    assert held_out_loss("run") == pytest.approx(loss_on(model, PAIRS).item(), rel=1e-5)
    assert held_out_loss("run") < before - 0.01

    chosen = peft.get_peft_model(model.unload(), peft.LoraConfig(target_modules=targets))
    assert ours.keys() == peft.get_peft_model_state_dict(chosen, save_embedding_layers=False).keys()
    state = load_file("run/checkpoints/step-4/optimizer.safetensors")
    assert len(state) == 2 * len(ours) and all(".lora_" in name for name in state)


@pytest.mark.parametrize(
    ("family", "modules"),
    [("t5", ["shared", "embed_tokens", "lm_head"]), ("gptj", ["wte", "lm_head"]), ("gemma3_text", ["embed_tokens"])],
)
def test_rslora_and_whole_embeddings_equal_pefts(family, modules):
    base, loss_on = saved_base(family)
    tied = family == "gemma3_text"
    model = adapted_by_peft(base, use_rslora=True, modules_to_save=modules, ensure_weight_tying=tied)
    loss = loss_on(model, PAIRS)
    loss.backward()
    rate = 2**30
    step = [*TRAIN, "optim.total_steps=1", "optim.name=sgd", f"optim.base_lr={rate}"]
    pawl(*step, "model.name=theirs", "out=run", ranks=2 if tied else 1)
    assert logged("run")[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    before, after = load_file("theirs/adapter_model.safetensors"), load_file("run/model/adapter_model.safetensors")
    assert before.keys() == after.keys()
    gradients = {
        re.sub(r"(\.modules_to_save)?\.default", "", name): weight.grad
        for name, weight in model.named_parameters()
        if weight.grad is not None
    }
    if family == "t5":  # PEFT has a copy in each stack
        copies = [gradients.pop(f"base_model.model.{stack}.embed_tokens.weight") for stack in ("encoder", "decoder")]
        gradients["base_model.model.shared.weight"] = sum(copies)
    for name, gradient in gradients.items():
        assert relative_error((before[name].double() - after[name]) / rate, gradient) < 1e-4, name


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_peft_loads_and_merges_trained_embeddings(family):
    base, loss_on = saved_base(family)
    pawl(*NEW, "lora.embeddings=true", "out=unbroken")
    pawl(*NEW, "lora.embeddings=true", "out=run", "stop.step=2")
    pawl("train", "out=run")
    assert files_of("run/model") == files_of("unbroken/model")
    pawl("convert", "run", "merged", "lora.merge=true")
    before, after = load_file("base/model.safetensors"), load_file("merged/model.safetensors")
    changed = {name for name in before if not before[name].equal(after[name]) and not re.search(r"\.\d\.", name)}
    assert changed == ({"shared.weight", "lm_head.weight"} if family == "t5" else {"transformer.wte.weight"})
    model = peft.PeftModel.from_pretrained(base, "run/model")
    for theirs in (model, model.merge_and_unload()):
        expected = pytest.approx(loss_on(theirs, PAIRS).item(), rel=1e-5)
        assert held_out_loss("run") == expected and held_out_loss("merged") == expected


def test_a_resized_embedding_is_read_and_tied_modules_that_were_trained_apart_are_refused():
    base, loss_on = saved_base("gpt2")
    base.resize_token_embeddings(base.config.vocab_size + 3, mean_resizing=False)
    model = adapted_by_peft(base)
    model.save_pretrained("theirs", save_embedding_layers=True)
    edit_tensors("theirs/adapter_model.safetensors", lambda name, tensor: tensor.float().clone())
    assert held_out_loss("theirs") == pytest.approx(loss_on(model, PAIRS).item(), rel=1e-5)
    adapted_by_peft(saved_base("gpt2")[0], modules_to_save=["lm_head"])
    assert "share transformer.wte.weight in the base model were trained apart" in refusal("inspect", "theirs")


def test_new_adapters_start_as_pefts_do():
    saved_base()
    pawl(*NEW, "lora.rank=64", "lora.targets=o, layer.1.EncDecAttention.k", "optim.base_lr=0", "out=run")
    tensors = load_file("run/model/adapter_model.safetensors")
    assert {name.split(".")[-3] for name in tensors} == {"o", "k"}
    assert not any(tensor.any() for name, tensor in tensors.items() if "lora_B" in name)
    # Kaiming's uniform with a = sqrt(5), which is 1 once scaled.
    drawn = torch.cat([a.flatten() * a.shape[1] ** 0.5 for name, a in tensors.items() if "lora_A" in name])
    even = torch.linspace(-1, 1, len(drawn))
    assert drawn.abs().max() <= 1 + 1e-6 and (drawn.sort().values - even).abs().max() < 0.04


def test_resume_is_exact_with_dropout_and_a_base_that_moves():
    saved_base()
    recipe = [*NEW, "lora.dropout=0.3", "model.overwrite.dropout_rate=0.1"]
    pawl(*recipe, "out=unbroken")
    pawl(*recipe, "lora.dropout=0", "out=plain")
    assert (
        files_of("plain/model")["adapter_model.safetensors"] != files_of("unbroken/model")["adapter_model.safetensors"]
    )
    pawl(*recipe, "out=run", "stop.step=1")
    assert "lora.rank is 4 here but was 3" in refusal("train", "out=run", "lora.rank=4")

    shutil.move("base", "moved")
    assert "base, the base model of the adapters in run/checkpoints/step-1, is missing" in refusal("train", "out=run")
    pawl("convert", "moved", "rewritten")
    edit_json("rewritten/config.json", layer_norm_epsilon=1)  # the run has its own copy
    pawl("train", "out=run", "lora.base=rewritten", "stop.step=2", "threads=2")
    pawl("train", "out=run", "stop.step=3")
    shutil.move("moved", "base")
    pawl("train", "out=run", "lora.base=base")
    pawl("train", "resume_from=run/checkpoints/step-3", "lora.base=base", "out=branch")
    assert files_of("run/model") == files_of("unbroken/model") == files_of("branch/model")
    assert [step["loss"] for step in logged("run")] == [step["loss"] for step in logged("unbroken")]
    assert files_of("run/model").keys() == {
        "adapter_config.json",
        "adapter_model.safetensors",
        "pawl-base.json",
        "pawl-manifest.json",
        "README.md",
    }


def test_a_base_outlives_the_pruning_and_extension_of_its_run():
    saved_base()
    whole = [*TRAIN, "model.name=base", "checkpoint.every_steps=1", "checkpoint.keep_last=1", "out=whole"]
    pawl(*whole, "optim.total_steps=3", "stop.step=1")
    pawl(*NEW, "model.name=whole", "out=early")
    assert "step-1 is kept as the base of adapters" in pawl(*whole, "optim.total_steps=3").stderr
    pawl(*NEW, "model.name=whole/model", "out=late")
    losses = [held_out_loss("early"), held_out_loss("late")]
    shutil.copytree("whole/model", "shipped")
    pawl(*whole, "optim.total_steps=5")
    assert [held_out_loss("early"), held_out_loss("late")] == losses
    assert peft.PeftConfig.from_pretrained("late/model").base_model_name_or_path == "whole/checkpoints/step-3"

    shutil.rmtree("whole")
    shutil.copytree("shipped", "whole/model")
    assert held_out_loss("late") == losses[1]


def test_a_base_is_found_from_any_folder_and_no_absolute_path_is_published(monkeypatch, tmp_path_factory):
    saved_base()
    home, elsewhere = Path.cwd(), tmp_path_factory.mktemp("elsewhere")
    pawl(*NEW, "out=unbroken")
    pawl(*NEW, f"model.name={home}/base", f"out={elsewhere}/run", "stop.step=2")
    monkeypatch.chdir(elsewhere)
    pawl("train", "out=run")
    for name, contents in files_of("run/model").items():
        assert str(home).encode() not in contents, name
        assert not name.startswith("adapter") or contents == (home / "unbroken/model" / name).read_bytes()


def test_pre_training_adapters_needs_no_word_on_the_weights():
    write_text(count=20)
    words = ["train", "data.train=text.txt", "data.input_length=24", "optim.batch_size=2", "optim.total_steps=1"]
    pawl(*words, "model.name=t5-tiny", "vocab.size=60", "out=whole")
    pawl(*words, "model.name=whole", "lora.rank=2", "out=adapted")
    assert "adapters:" in pawl(*words, "model.name=adapted", "out=further").stderr


def test_a_change_to_the_config_that_peft_would_miss_is_refused():
    saved_base()
    change = "model.overwrite.layer_norm_epsilon=0.5"
    pawl(*NEW, "out=run")
    pawl("convert", "base", "changed", change)
    for words in (
        [*NEW, change, "out=new"],
        [*NEW, "model.config=changed", "out=new"],
        [*NEW, "model.name=changed", "model.checkpoint_path=base", "out=new"],
        [*NEW, "model.name=run", change, "out=new"],
        ["convert", "run", "new", change],
    ):
        assert "adapters cannot record a change to layer_norm_epsilon" in refusal(*words)
    pawl(*NEW, "model.name=changed", change, "out=new")


def test_a_changed_base_is_refused_by_every_command():
    saved_base()
    pawl(*NEW, "out=run", "stop.step=2")
    checkpoint = "run/checkpoints/step-2"
    assert pawl_json("inspect", checkpoint)[0]["adapter_config"]["base_model_name_or_path"] == "base"
    changed = "decoder.final_layer_norm.weight"
    edit_tensors("base/model.safetensors", lambda name, w: w.nextafter(w + 1) if name == changed else w)
    before = files_of("run")
    for command in (
        ["train", "out=run"],
        [*TRAIN, "model.name=run", "out=new"],
        ["eval", "run", "data.valid=pairs.jsonl"],
        ["inspect", checkpoint],
        ["inspect", "run"],
        ["convert", "run", "new", "lora.merge=true"],
    ):
        assert f"the tensor {changed} of the base model base is not what the adapters" in refusal(*command)
    assert files_of("run") == before and not Path("new").exists()


def test_adapters_and_their_base_come_from_the_hub(monkeypatch, tmp_path):
    saved_base()
    with MockHub() as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        hub.publish("models/me/base", files_of("base"))
        pawl(*NEW, "model.name=me/base@main", "out=run")
        config = json.loads(Path("run/model/adapter_config.json").read_text())
        assert (config["base_model_name_or_path"], config["revision"]) == ("me/base", "main")
        hub.publish("models/me/adapters", files_of("run/model"))
        assert held_out_loss("me/adapters") == held_out_loss("run", "lora.base=base")


def test_a_run_merges_on_request():
    saved_base()
    pawl(*NEW, "out=run")
    pawl(*NEW, "lora.merge=true", "out=merging")
    pawl("convert", "run", "converted", "lora.merge=true")
    pawl("convert", "run/checkpoints/step-4", "adapters")
    adapters, merged = files_of("run/model"), files_of("merging/model")
    assert files_of("converted").items() < merged.items() and files_of("adapters").items() < adapters.items()
    assert held_out_loss("merging") == pytest.approx(held_out_loss("run"), rel=1e-5)

    for words, expected in ((["lora.merge=true"], merged), ([], merged), (["lora.merge=false"], adapters)):
        pawl("train", "out=run", *words)
        assert files_of("run/model") == expected
        assert pawl_json("inspect", "run")[0]["sound"]
        assert {path.name for path in Path("run").glob("*model*")} == {"model"}
    pawl("train", "out=merging", "optim.total_steps=5")
    assert {path.name for path in Path("merging").glob("*model*")} == {"model"}
    assert files_of("merging/model")["model.safetensors"] != merged["model.safetensors"]


@pytest.mark.parametrize(("family", "dtype"), list(zip(FAMILIES, cycle([torch.float16, torch.bfloat16]))))
def test_a_16_bit_base_trains_as_its_fp32_copy_does(family, dtype):
    saved_base(family)
    edit_tensors("base/model.safetensors", lambda name, tensor: tensor.to(dtype))
    pawl("convert", "base", "wide")
    assert held_out_loss("base") == held_out_loss("wide")

    def trained_on(base):
        said = pawl(*NEW, "lora.targets=all-linear", f"model.name={base}", f"out={base}-run").stderr
        return float(re.search(r"\(weights (\S+) KiB", said)[1]), files_of(f"{base}-run/model")[
            "adapter_model.safetensors"
        ]

    (narrow_size, narrow), (wide_size, wide) = trained_on("base"), trained_on("wide")
    assert narrow == wide and narrow_size < 0.7 * wide_size


@pytest.mark.parametrize(
    ("family", "widths"),
    [("gpt2", {"n_embd": 96, "n_inner": 64, "n_head": 2}), ("gemma3_text", {"hidden_size": 96})],
)
def test_a_q8_0_base_trains_as_its_dequantized_copy_does(family, widths):
    model = lm_reference.saved_model("base", lm_reference.random_config(Random(1), family, **widths)).float()
    lm_reference.round_to_q8_0(model)
    model.save_pretrained("rounded")
    words = [*NEW, "lora.targets=all-linear", "precision=fp32"]

    def adapters_of(run, *more):
        size = float(re.search(r"\(weights (\S+) KiB", pawl(*words, f"out={run}", *more).stderr)[1])
        return size, files_of(f"{run}/model")["adapter_model.safetensors"]

    (small, quantized), (large, rounded) = adapters_of("a", "dtype=q8_0"), adapters_of("b", "model.name=rounded")
    assert quantized == rounded and small < 0.7 * large
    pawl(*words, "dtype=q8_0", "stop.step=2", "out=resumed")
    assert "dtype is auto here but was q8_0" in refusal("train", "out=resumed", "dtype=auto")
    pawl("train", "out=resumed", "threads=2")
    assert files_of("resumed/model")["adapter_model.safetensors"] == quantized
    pawl(*words, "dtype=q8_0", "precision=bf16", "out=autocast")
    assert held_out_loss("autocast") == pytest.approx(held_out_loss("a"), rel=2**-8)


def test_a_7b_model_in_q8_0_is_planned_within_12_gb():
    Path("7b").mkdir()
    Path("7b/config.json").write_text('{"model_type": "llama"}')  # transformers' defaults are Llama 7B
    words = ["model.name=7b", "task=lm", "data.input_length=2048", "plan.memory_gb=12", "plan.tflops=1", "device=cpu"]
    plan = pawl_json("plan", *words, "lora.rank=16", "lora.targets=all-linear", "dtype=q8_0")[0]
    assert plan["parameters"] > 6.7e9 and plan["fits"] and plan["memory"]["total"] < 12e9
    assert "frozen base of adapters" in refusal("plan", *words, "dtype=q8_0")
    assert "mesh.tensor" in refusal("plan", *words, "lora.rank=16", "dtype=q8_0", "mesh.tensor=2")


def test_pefts_other_ways_to_choose_and_store_are_read():
    base, loss_on = saved_base()
    model = adapted_by_peft(base, target_modules=r"decoder.*\.(k|wo)", exclude_modules=r".*SelfAttention.*")
    torch.save(load_file("theirs/adapter_model.safetensors"), "theirs/adapter_model.bin")
    Path("theirs/adapter_model.safetensors").unlink()
    edit_json("theirs/adapter_config.json", base_model_name_or_path=None)
    assert "names no base model; name it with lora.base=" in refusal("inspect", "theirs")
    assert held_out_loss("theirs", "lora.base=base") == pytest.approx(loss_on(model, PAIRS).item(), rel=1e-5)
    pawl(*TRAIN, "model.name=theirs", "lora.base=base", "optim.total_steps=2", "stop.step=1", "out=run")
    pawl("train", "out=run")


def test_what_is_not_plain_lora_is_refused_by_name():
    adapted_by_peft(saved_base()[0])
    path = Path("theirs/adapter_config.json")
    plain = path.read_text()
    for key, value in {
        "peft_type": "IA3",
        "use_dora": True,
        "bias": "all",
        "rank_pattern": {"q": 2},
        "init_lora_weights": "pissa",
        "an_option_yet_to_come": 1,
        "lora_alpha": "8",
        "r": 0,
    }.items():
        edit_json(path, **{key: value})
        assert f"adapter_config.json: {key} " in refusal("inspect", "theirs")
        path.write_text(plain)
    edit_json(path, r=4)
    assert "lora_A.weight has the shape [3, " in refusal("inspect", "theirs")
    adapted_by_peft(saved_base()[0], target_modules=["q", "lm_head"])
    assert "lm_head.lora_A.weight is not the adapter of" in refusal("inspect", "theirs")


def test_settings_that_cannot_apply_are_refused():
    saved_base()
    pawl(*NEW, "out=adapted")
    pawl(*TRAIN, "model.name=base", "optim.total_steps=1", "out=whole")
    pawl(*NEW, "model.name=adapted", "lora.targets=v,q", "lora.dropout=0.1", "out=further")
    for words, message in (
        ([*NEW, "lora.targets=[q,q_proj]"], '"q_proj" is no module that can have an adapter; the model\'s are q, k, v'),
        ([*NEW, "lora.targets=ttention.q"], "is no module"),
        ([*NEW, "lora.targets=[]"], "should list the modules"),
        ([*NEW, "model.random_init=true"], "needs stored weights"),
        ([*NEW, "lora.base=base"], "lora.base has no effect"),
        ([*NEW, "lora.rank=0", "lora.alpha=4"], "lora.alpha has no effect"),
        ([*NEW, "model.name=adapted", "lora.rank=0"], "pawl convert adapted/model NEW lora.merge=true"),
        ([*NEW, "model.name=adapted", "lora.targets=q"], 'lora.targets: the adapters in adapted/model have ["q"'),
        (["train", "resume_from=whole", "lora.rank=2", "optim.total_steps=2"], "name it with model.name="),
    ):
        assert message in refusal(*words, "out=refused")
    assert "lora.merge has no effect" in refusal("train", "out=whole", "lora.merge=true")
    assert "lora.merge has no effect" in refusal("convert", "whole", "refused", "lora.merge=true")
    assert not Path("refused").exists()
