"""pawl generate: greedy decoding, beam search and sampling against transformers, and what a user sees of them."""

import json
import os
import pty
import select
import subprocess
from collections import Counter
from pathlib import Path
from random import Random

import peft
import pytest
import sentencepiece
import torch
import transformers
from harness import PAWL, Process, pawl, pawl_json, refusal, run_command
from lm_reference import round_to_q8_0
from scipy.stats import chisquare
from t5_reference import write_pairs
from tiny_runs import sentences
from tokenizer_folders import T5_IDS, byt5, train_spiece, write

VOCABULARY = 24  # so small that random weights often end a text
T5 = dict(d_model=24, d_kv=7, d_ff=40, num_heads=3, num_layers=2, decoder_start_token_id=0, initializer_factor=1.5)
LONG_T5 = dict(T5, local_radius=3, global_block_size=4)
GPT = dict(n_embd=24, n_head=3, n_layer=2, n_positions=64, bos_token_id=2, initializer_range=0.4)
QWEN = dict(hidden_size=24, intermediate_size=40, num_hidden_layers=2, bos_token_id=2, initializer_range=0.4)
QWEN |= dict(num_attention_heads=4, num_key_value_heads=2, head_dim=8)
SHAPES = {
    "t5": ("t5", T5),
    "longt5-local": ("longt5", dict(LONG_T5, encoder_attention_type="local")),
    "longt5-global": ("longt5", dict(LONG_T5, encoder_attention_type="transient-global")),
    "gpt2": ("gpt2", GPT),
    "gptj": ("gptj", dict(GPT, rotary_dim=4)),
    "qwen3": ("qwen3", dict(QWEN, use_sliding_window=True, sliding_window=5, max_window_layers=1)),
}


def saved_model(shape, seed=0, **changes):
    """A random model in the folder `model`."""
    model_type, sizes = SHAPES[shape]
    keys = {"vocab_size": VOCABULARY, "eos_token_id": 1, "pad_token_id": 0, **sizes, **changes}
    config = transformers.AutoConfig.for_model(model_type, **keys)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    torch.manual_seed(seed)
    model = kind.from_config(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "final_layer_norm.weight" in name or "ln_f.weight" in name:  # or a tied head would repeat its input
                weight.normal_()
    model.save_pretrained("model")
    return model


def add_tokenizer():
    """Gives `model` a T5-style vocabulary, and returns its encoder, which adds no end token."""
    write("model", tokenizer_config={"tokenizer_class": "T5Tokenizer", "extra_ids": 0})
    train_spiece("model", sentences(30), vocab_size=VOCABULARY, **T5_IDS)
    return sentencepiece.SentencePieceProcessor("model/spiece.model").encode


def made_by(model, ids, **options):
    made = model.generate(torch.tensor([ids]), attention_mask=torch.ones(1, len(ids), dtype=torch.long), **options)
    return made[0, 1 if model.config.is_encoder_decoder else len(ids) :].tolist()


def answers(folder, prompts, *words, **options):
    keys = [f"generate.{key}={value}" for key, value in options.items()]
    return pawl_json("generate", folder, "threads=1", *words, *keys, stdin="".join(line + "\n" for line in prompts))


def ids_of(folder, prompts, *words, **options):
    return [answer["ids"] for answer in answers(folder, prompts, *words, **options)]


@pytest.mark.parametrize("shape", SHAPES)
def test_random_models_give_transformers_ids(shape):
    random = Random(shape)
    model, encode = saved_model(shape), add_tokenizer()
    prompts = [line[: random.randint(1, 45)] for line in sentences(4, seed=1)] + [""]
    if model.config.is_encoder_decoder:
        inputs = [[*encode(prompt), 1] for prompt in prompts]
    else:
        inputs = [encode(prompt) or [model.config.bos_token_id] for prompt in prompts]

    unended = [made_by(model, ids, eos_token_id=None, max_new_tokens=6) for ids in inputs[:3]]
    likely = sorted({ids[-1] for ids in unended})
    lengths = set()
    searches = [(1, likely[:2]), (4, likely[:1])] + [(3, [*likely, 1])] * (shape in ("t5", "gpt2"))
    for beams, ends in searches:
        write("model", generation_config={"eos_token_id": ends})
        options = {"num_beams": beams, "max_new_tokens": 12}
        expected = [made_by(model, ids, eos_token_id=ends, **options) for ids in inputs]
        assert ids_of("model", prompts, **options) == expected, options
        lengths |= {len(ids) for ids in expected}
    assert len(lengths) > 2, "the texts do not end at different times"


def test_adapters_on_bf16_weights_give_pefts_ids():
    model, encode = saved_model("gptj"), add_tokenizer()
    model.bfloat16().save_pretrained("model")
    model = transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32)
    options = {"num_beams": 2, "max_new_tokens": 10}
    plain = made_by(model, encode("abc def"), **options)
    assert ids_of("model", ["abc def"], **options) == [plain]
    lora = peft.LoraConfig(r=2, target_modules=["k_proj", "v_proj", "fc_out"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, lora).eval()
    adapted.save_pretrained("adapters")
    assert ids_of("adapters", ["abc def"], **options) == [made_by(adapted, encode("abc def"), **options)] != [plain]


# Each has a matrix that stays as it is: T5's relative bias has whole blocks, but attention reads it.
@pytest.mark.parametrize(
    "shape, sizes",
    [
        ("t5", dict(d_model=32, num_heads=32, d_kv=3)),
        ("gpt2", dict(n_embd=96, n_inner=40)),
        ("qwen3", dict(hidden_size=96, intermediate_size=2900)),  # a weight is then read in two pieces
    ],
)
def test_q8_0_equals_transformers_on_the_dequantized_weights(shape, sizes):
    model, encode = saved_model(shape, **sizes), add_tokenizer()
    table = model.get_input_embeddings().weight.data
    table[5, :32] = 0
    table[6] *= 1e-4  # subnormal scales
    table[7, :32] = torch.tensor([127, *torch.arange(31) - 15.5]) / 128  # ties
    model.save_pretrained("model")
    round_to_q8_0(model)
    model.save_pretrained("rounded")

    source, target = list(range(2, VOCABULARY)) * 2, [7, 6, 5, 9, 1]
    if model.config.is_encoder_decoder:
        wanted = model(torch.tensor([source]), labels=torch.tensor([target])).loss
    else:
        wanted = model(torch.tensor([source + target]), labels=torch.tensor([[-100] * len(source) + target])).loss
    data = ["task=ft", f"data.valid={write_pairs('pairs.jsonl', [{'input_ids': source, 'labels': target}])}"]
    quantized, in_integers, rounded, plain = (
        pawl_json("eval", *words, *data, "eval.metrics=none")[-1]["loss"]
        for words in (["model", "dtype=q8_0", "precision=fp32"], ["model", "dtype=q8_0"], ["rounded"], ["model"])
    )
    assert quantized == pytest.approx(wanted.item(), rel=1e-5) != plain
    assert quantized == pytest.approx(rounded, rel=1e-6)
    # A step of int16 is 2^-15 of a row's largest activation, which is about four times a typical one.
    assert in_integers == pytest.approx(wanted.item(), rel=2**-13)

    prompts, ending = ["abc def", sentences(1)[0][:40]], [1] * model.config.is_encoder_decoder
    made = [made_by(model, encode(prompt) + ending, max_new_tokens=12) for prompt in prompts]
    assert ids_of("model", prompts, "dtype=q8_0", "precision=fp32", max_new_tokens=12) == made
    together, alone = (
        ids_of("model", prompts, "dtype=q8_0", f"optim.batch_size={size}", max_new_tokens=12) for size in (2, 1)
    )
    assert together == alone and [ids[0] for ids in alone] == [ids[0] for ids in made]


def test_q8_0_merges_adapters_first():
    saved_model("gptj", n_embd=96)
    encode = add_tokenizer()
    lora = peft.LoraConfig(r=2, target_modules=["k_proj", "v_proj", "fc_out"], init_lora_weights=False)
    adapted = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained("model"), lora)
    adapted.save_pretrained("adapters")
    merged = adapted.merge_and_unload().eval()
    round_to_q8_0(merged)
    made = made_by(merged, encode("abc def"), max_new_tokens=30)
    assert ids_of("adapters", ["abc def"], "dtype=q8_0", "precision=fp32", max_new_tokens=30) == [made]
    assert ids_of("adapters", ["abc def"], max_new_tokens=30) != [made]


def test_a_dtype_that_does_not_suit_the_command_is_refused():
    assert "written in fp32 or bf16" in refusal("convert", "model", "copy", "dtype=q8_0")
    assert "written in fp32 or bf16" in refusal("vocab", "add", "model", "copy", "vocab.add=x", "dtype=q8_0")
    assert "its stored type or with dtype=q8_0" in refusal("generate", "model", "abc", "dtype=bf16")


REAL_PROMPTS = [
    "translate English to German: I live by the river.",
    "summarize: A ratchet lets a wheel turn one way. A pawl is the catch that keeps it from turning back.",
    "What is the capital of France?",
]


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_real_t5_gives_transformers_beams(hub_model, name):
    folder = hub_model(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    options = {"num_beams": 4, "max_new_tokens": 10}
    made = model.generate(**tokenizer(REAL_PROMPTS, padding=True, return_tensors="pt"), **options)[:, 1:].tolist()
    assert ids_of(folder, REAL_PROMPTS, **options) == [ids[: ids.index(1) + 1] if 1 in ids else ids for ids in made]


def test_distilgpt2_gives_transformers_text(hub_model):
    folder = hub_model("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompts = ["It was a dark and stormy night, and", "Les élèves — «"]
    expected = [made_by(model, tokenizer(prompt).input_ids, max_new_tokens=6) for prompt in prompts]
    assert answers(folder, prompts, max_new_tokens=6) == [
        {"text": tokenizer.decode(ids, skip_special_tokens=True), "ids": ids, "finish_reason": "length"}
        for ids in expected
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 2.5},  # with transformers' top_k of 50
        {"temperature": 1.5, "top_k": 0},
        {"top_k": 7},
        {"top_p": 0.6, "top_k": 0},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
        {"min_p": 0.2, "temperature": 1.5, "top_p": 0.9, "repetition_penalty": 3.0},
    ],
    ids=str,
)
def test_samples_follow_transformers_distribution(options):
    count = 4000
    model, encode = saved_model("gpt2", vocab_size=90, n_layer=1, initializer_range=0.25), add_tokenizer()
    reference = model.generate(
        torch.tensor([encode("abc")]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )
    shares = reference.scores[0][0].double().softmax(0).tolist()
    allowed = [token for token, share in enumerate(shares) if share > 0]
    drawn = Counter(ids[0] for ids in ids_of("model", ["abc"] * count, max_new_tokens=1, **options))
    assert len(allowed) > 4 and set(drawn) <= set(allowed)
    assert chisquare([drawn[token] for token in allowed], [shares[token] * count for token in allowed]).pvalue > 1e-3


def test_a_sample_depends_on_the_seed_and_the_prompts_place_alone():
    saved_model("gpt2"), add_tokenizer()
    prompts, hot = ["abc", "defg hij", "abc", "k", "abc"], {"temperature": 3}
    sampled = ids_of("model", prompts, **hot)
    assert ids_of("model", prompts, "optim.batch_size=2", "threads=3", **hot) == sampled
    assert ids_of("model", ["mm", "n", "abc"], **hot)[2] == sampled[2] != sampled[0]
    assert ids_of("model", prompts, "seed=1", **hot) != sampled
    greedy = ids_of("model", prompts)
    for coldest in ({"temperature": 0}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert ids_of("model", prompts, **coldest) == greedy != sampled
    assert "one or the other" in refusal("generate", "model", "abc", "generate.num_beams=2", "generate.top_k=5")


def test_a_continuation_keeps_the_space_before_it():
    saved_model("gpt2"), add_tokenizer()
    pieces = sentencepiece.SentencePieceProcessor("model/spiece.model")
    prompts = ["abc"] * 100 + [""] * 100
    made = answers("model", prompts, temperature=100, max_new_tokens=1)
    for prompt, answer in zip(prompts, made, strict=True):
        if answer["ids"][0] > 2:  # not a special token
            assert prompt + answer["text"] == pieces.decode(pieces.encode(prompt) + answer["ids"])
    assert any(answer["text"].startswith(" ") for answer in made)


def test_lines_that_wait_in_an_open_pipe_go_together():
    saved_model("gpt2", n_positions=16, eos_token_id=0), add_tokenizer()
    inlet, outlet = os.pipe()
    os.write(outlet, b"abc\n" * 3)
    words = [PAWL, "generate", "model", "--json"]
    with Process(words, stdin=inlet, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        lines = [process.stdout.readline()]
        os.close(inlet), os.close(outlet)
        lines += process.stdout.readlines()
    assert [line[:1] for line in lines[-4:-1]] == [b"{"] * 3 and b"16 positions" in lines[-1]  # a note ends a batch


def test_answers_that_cannot_be_written_end_the_work():
    saved_model("gpt2"), add_tokenizer()
    with open("/dev/full", "w") as full:
        done = run_command(
            [PAWL, "generate", "model"], input=b"abc\n" * 16 + b"\xff\n", stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1 and b"could not be written" in done.stderr


def test_a_text_stops_at_the_last_position():
    model, encode = saved_model("gpt2", n_positions=16, eos_token_id=0), add_tokenizer()
    prompts = ["abc", "o" * 15]
    assert len(encode(prompts[1])) == 16
    words = ["generate", "model", "--json", "generate.max_new_tokens=1000000"]
    done = pawl(*words, stdin="\n".join([*prompts, "o" * 16, "abc"]), status=2)
    expected = [made_by(model, ids, max_new_tokens=17 - len(ids)) for ids in map(encode, prompts)]
    assert [json.loads(line)["ids"] for line in done.stdout.splitlines()] == [*expected, [], expected[0]]
    assert "fill the model's 16 positions" in done.stderr
    assert "line 3: the prompt has 17 tokens, and the model has only 16 positions" in done.stderr


def test_the_ends_come_from_generation_config():
    saved_model("gpt2"), add_tokenizer()
    (plain,) = ids_of("model", ["abc"])
    write("model", generation_config={"eos_token_id": [1, plain[0]], "pad_token_id": 0})
    assert ids_of("model", ["abc"]) == [plain[:1]] != [plain]
    assert pawl("generate", "model", "abc").stderr == ""
    assert ids_of("model", ["abc"], "model.overwrite.eos_token_id=1") == [plain]
    pawl("convert", "model", "copy")
    assert transformers.GenerationConfig.from_pretrained("copy").eos_token_id == [1, plain[0]]

    for broken in ('{"eos_token_id": 24}', '{"eos_token_id": "</s>"}', "[", ""):
        Path("model/generation_config.json").write_text(broken)
        done = pawl("generate", "model", "abc", "--json")
        assert json.loads(done.stdout)["ids"] == plain and "generation_config.json" in done.stderr


CONTROLS = [
    {"repetition_penalty": 1.8},
    {"repetition_penalty": 0.5},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2},
    {"min_new_tokens": 9},
    {"stop_strings": None},
]
BEAM_CONTROLS = [
    {"length_penalty": 3.0},
    {"length_penalty": -1.0},
    {"early_stopping": True},
    {"early_stopping": "never"},
]


@pytest.mark.parametrize("shape, seed, beams", [("t5", 1, 1), ("t5", 4, 3), ("gpt2", 3, 1), ("gpt2", 3, 3)])
def test_each_control_gives_transformers_ids(shape, seed, beams):
    """With these seeds, each control changes an answer."""
    model, encode = saved_model(shape, seed), add_tokenizer()
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    prompts = [line[:7] for line in sentences(4, seed=2)]
    inputs = [encode(prompt) + [1] * model.config.is_encoder_decoder for prompt in prompts]
    unended = ids_of("model", prompts, num_beams=beams, max_new_tokens=12, min_new_tokens=12)
    ends = [unended[0][3], unended[1][5]]
    write("model", generation_config={"eos_token_id": ends})
    common = {"num_beams": beams, "max_new_tokens": 12}
    plain = ids_of("model", prompts, **common)
    pieces = ["".join(tokenizer.convert_ids_to_tokens(ids[1:3])).replace("▁", " ") for ids in plain if len(ids) > 3]

    for control in CONTROLS + BEAM_CONTROLS * (beams > 1):
        options = common | ({"stop_strings": pieces[:2]} if "stop_strings" in control else control)
        expected = [made_by(model, ids, eos_token_id=ends, tokenizer=tokenizer, **options) for ids in inputs]
        typed = {key: json.dumps(value).strip('"') for key, value in options.items()}
        assert ids_of("model", prompts, **typed) == expected != plain, control


def test_stop_strings_may_begin_in_the_prompt_and_end_inside_a_token(hub_model):
    folder = hub_model("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompts = ["The United States of", "One line.", "The United States of America is"]
    options = {"stop_strings": ["of Am", "\n\n"], "max_new_tokens": 6}
    made = answers(folder, prompts, max_new_tokens=6, stop_strings=json.dumps(options["stop_strings"]))
    expected = [made_by(model, tokenizer(prompt).input_ids, tokenizer=tokenizer, **options) for prompt in prompts]
    assert [answer["ids"] for answer in made] == expected and made[0]["text"] == " America"
    assert [answer["finish_reason"] for answer in made] == ["stop", "stop", "length"]


def test_an_answer_ends_when_every_token_is_banned():
    saved_model("gpt2"), add_tokenizer()
    for beams in (1, 2):
        (ids,) = ids_of("model", ["abc"], no_repeat_ngram_size=1, min_new_tokens=40, num_beams=beams)
        assert ids[-1] == 1 and len(set(ids)) == len(ids) > 15


def test_an_answer_runs_to_its_end_or_is_said_to_be_cut():
    saved_model("gpt2", n_positions=2000, eos_token_id=VOCABULARY), add_tokenizer()
    done = pawl("generate", "model", "abc", "--json", "threads=1")
    cut = json.loads(done.stdout)
    assert (len(cut["ids"]), cut["finish_reason"]) == (1024, "length") and "cut at 1024 tokens" in done.stderr
    write("model", generation_config={"eos_token_id": [1, cut["ids"][0]]})
    done = pawl("generate", "model", "abc", "--json", "generate.max_new_tokens=1")
    assert json.loads(done.stdout)["finish_reason"] == "stop" and done.stderr == ""


@pytest.mark.parametrize("file", ["generation_config", "config"])
def test_a_model_brings_its_decoding_settings_and_keeps_them(file):
    model, encode = saved_model("gpt2"), add_tokenizer()
    own = {"num_beams": 3, "max_length": 17, "min_length": 15, "no_repeat_ngram_size": 2, "typical_p": 0.5}
    Path("model/generation_config.json").unlink()
    before = json.loads(Path("model/config.json").read_text()) if file == "config" else {"eos_token_id": 1}
    write("model", **{file: before | own | {"encoder_repetition_penalty": 1.0, "use_cache": True}})
    prompts = ["abc", "defg hij"]
    expected = [made_by(model, encode(prompt), **own) for prompt in prompts]
    assert ids_of("model", prompts) == expected
    warnings = [line for line in pawl("generate", "model", "abc").stderr.splitlines() if "cannot decode" in line]
    assert len(warnings) == 1 and "typical_p=0.5" in warnings[0]
    greedy = made_by(model, encode("abc"), max_new_tokens=20, min_length=15, no_repeat_ngram_size=2)
    assert ids_of("model", ["abc"], num_beams=1, max_new_tokens=20) == [greedy]

    pawl("convert", "model", "copy")
    assert own.items() <= transformers.GenerationConfig.from_pretrained("copy").to_dict().items()
    assert ids_of("copy", prompts) == expected


def test_settings_override_a_model_that_samples():
    saved_model("gpt2"), add_tokenizer()
    prompts = ["abc"] * 3
    greedy, beams, hot = (ids_of("model", prompts, **keys) for keys in ({}, {"num_beams": 2}, {"temperature": 3}))
    write("model", generation_config={"temperature": 3, "top_k": "many"})
    assert ids_of("model", prompts) == greedy and 'top_k="many"' in pawl("generate", "model", "abc").stderr
    write("model", generation_config={"temperature": 3, "do_sample": True})
    assert ids_of("model", prompts) == hot != greedy
    assert ids_of("model", prompts, temperature=0) == greedy
    assert ids_of("model", prompts, num_beams=2) == beams
    assert "unless generate.num_beams" in refusal("generate", "model", "abc", "generate.length_penalty=2")
    assert "not empty" in refusal("generate", "model", "abc", "generate.stop_strings=[a, '']")


def tune(*words, columns="left,right"):
    """Trains `run` for two steps, and returns its predictions."""
    rows = [f"{line[:9].strip()},{line[9:14].strip()}a" for line in sentences(8)]
    Path("pairs.csv").write_text("\n".join([columns, *rows]))
    data = ["data.train=pairs.csv", "data.valid=pairs.csv", "optim.total_steps=2", "threads=1"]
    pawl("train", "task=ft", "model.name=model", "out=run", "precision=fp32", *data, *words)
    lines = Path("run/predictions/step-2.jsonl").read_text().splitlines()
    return [row.split(",")[0] for row in rows], [json.loads(line) for line in lines]


@pytest.mark.parametrize("lora", [[], ["lora.rank=2"], ["lora.rank=2", "lora.merge=true"]], ids=" ".join)
def test_a_bare_input_gets_the_answer_that_was_scored(lora):
    saved_model("t5"), add_tokenizer()
    write("model", generation_config={"repetition_penalty": 2.0, "max_new_tokens": 9, "num_beams": 2})
    inputs, scored = tune("data.template=ab {left} cd ", "data.target_column=right", "generate.num_beams=3", *lora)
    write("model", generation_config={"max_new_tokens": 1})  # adapters have their own copy
    made = answers("run/model", inputs)
    assert [answer["text"] for answer in made] == [line["prediction"] for line in scored]
    assert answers("run", [line["source"] for line in scored]) == made
    assert answers("run", [f"ab {text} cd" for text in inputs]) == made
    assert answers("run", [f"ab {text} cd " for text in inputs], template="none") == made
    assert answers("run", inputs, template="none") != made
    kept = transformers.GenerationConfig.from_pretrained("run/model")
    assert (kept.repetition_penalty, kept.max_new_tokens, kept.num_beams) == (2, 9, 3)

    if not lora:
        columns = ["data.valid=pairs.csv", "data.source_column=left", "data.target_column=right"]
        pawl("eval", "run/model", *columns, "out=scored")
        assert Path("scored/predictions.jsonl").read_text() == Path("run/predictions/step-2.jsonl").read_text()
        Path("model").rename("first")
        pawl("convert", "run", "model")
        assert answers("model", inputs) == made
        Path("run").rename("first-run")
        tune("data.source_column=left", "data.target_column=right")
        assert answers("run", inputs) == answers("run", inputs, template="none")


def test_a_resumed_run_writes_the_same_generation_config():
    saved_model("t5"), add_tokenizer()
    write("model", generation_config={"top_k": 3, "max_length": 9, "num_beams": 2})
    words = ["data.template=ab {left}", "data.target_column=right", "generate.top_p=0.9", "generate.stop_strings=ab"]
    tune(*words)
    Path("run").rename("unbroken")
    with pytest.raises(FileNotFoundError):  # nothing is scored yet
        tune(*words, "stop.step=1")
    pawl("train", "out=run")
    written = Path("run/model/generation_config.json").read_text()
    assert written == Path("unbroken/model/generation_config.json").read_text()
    assert '"do_sample": true' in written and "num_beams" not in written and '"ab {left}"' in written


def test_a_known_layout_ends_a_prompt_as_in_training():
    saved_model("gpt2", vocab_size=384)
    Path("model/tokenizer_config.json").write_bytes((byt5("bytes") / "tokenizer_config.json").read_bytes())
    inputs, scored = tune("generate.max_new_tokens=5", columns="instruction,output")
    made = answers("run", inputs)
    assert made == answers("run", [json.dumps(line["source"]) for line in scored], input="jsonl", template="none")
    assert made == answers("run", [json.dumps({"prompt": text + "\n"}) for text in inputs], input="jsonl")
    assert made != answers("run", inputs, template="none")


def test_json_lines_fill_columns_and_a_bad_one_loses_only_its_own_answer():
    saved_model("gpt2"), add_tokenizer()
    hot = {"temperature": 3, "max_new_tokens": 8}
    good = ['{"x": "ab", "y": "cd"}', '"e ab f cd"', '{"prompt": "e ab f cd"}', '"gh"']
    bad = ["{", '{"x": "ab"}', "7", ""]
    words = ["generate.input=jsonl", "generate.template=e {x} f {y}", *(f"generate.{k}={v}" for k, v in hot.items())]
    lines = [line for pair in zip(bad, good, strict=True) for line in pair]
    done = pawl("generate", "model", "--json", *words, stdin="\n".join(lines), status=2)
    made = [json.loads(line) for line in done.stdout.splitlines()]
    assert made[1::2] == answers("model", ["e ab f cd"] * 7 + ["gh"], **hot)[1::2]
    assert all(answer["finish_reason"] == "error" and answer["error"] for answer in made[::2])
    assert "line 3: " in done.stderr and "4 of 8 prompts" in done.stderr and done.stderr.count("does not follow") == 1
    assert "no place for the input" in refusal("generate", "model", "abc", "generate.template=abc")


def test_a_prompt_may_be_token_ids():
    saved_model("gpt2"), add_tokenizer()
    ids = pawl_json("vocab", "encode", "model", "abc")[0]["ids"][:-1]
    rows = [{"input_ids": ids}, {"input_ids": []}, {"input_ids": [VOCABULARY]}]
    rows.append({"input_ids": [0, *ids], "attention_mask": [0, *[1] * len(ids)]})
    words = ["generate", "model", "generate.input=jsonl", "generate.max_new_tokens=8"]
    good, *bad = pawl_json(*words, stdin="\n".join(map(json.dumps, rows)), status=2)
    assert [good] == answers("model", ["abc"], max_new_tokens=8)
    assert all(word in answer["error"] for word, answer in zip(["empty", "beyond", "padding"], bad, strict=True))


def test_logits_that_are_not_finite_are_a_failure():
    model, _ = saved_model("t5"), add_tokenizer()
    with torch.no_grad():
        model.decoder.final_layer_norm.weight.fill_(3e38)
    model.save_pretrained("model")
    assert "not finite" in pawl("generate", "model", "abc", status=1).stderr


def test_a_terminal_shows_a_text_before_it_is_finished():
    saved_model("gpt2", n_positions=200_000, eos_token_id=VOCABULARY), add_tokenizer()  # minutes of work, and no end
    screen, terminal = pty.openpty()
    words = ["generate", "model", "abc", "threads=1", "generate.temperature=9", "generate.max_new_tokens=199000"]
    with Process([PAWL, *words], stdout=terminal) as process:
        shown = select.select([screen], [], [], 30)[0] and os.read(screen, 1)
        running = process.poll() is None
        process.kill()
    os.close(screen), os.close(terminal)
    assert shown and running


def on_terminal(*words, stdin):
    """What pawl shows on a terminal."""
    screen, terminal = pty.openpty()
    process = Process([PAWL, *words], stdin=subprocess.PIPE, stdout=terminal)
    os.close(terminal)
    process.stdin.write(stdin.encode())
    process.stdin.close()
    shown = b""
    try:
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    except OSError:  # how Linux says that the other end has closed
        pass
    os.close(screen)
    assert process.wait() == 0
    return shown.replace(b"\r\n", b"\n")


@pytest.mark.parametrize("spelling", ["byt5", "byte pieces"])
def test_a_terminal_shows_the_same_text_though_characters_come_in_bytes(spelling):
    saved_model("t5", vocab_size=384)
    if spelling == "byt5":
        Path("model/tokenizer_config.json").write_bytes((byt5("bytes") / "tokenizer_config.json").read_bytes())
    else:
        write("model", tokenizer_config={"tokenizer_class": "T5Tokenizer", "extra_ids": 0})
        train_spiece("model", sentences(30), vocab_size=290, byte_fallback=True, **T5_IDS)
    words = ["generate", "model", "generate.temperature=1000", "generate.top_k=0", "generate.max_new_tokens=300"]
    piped = run_command([PAWL, *words], input=b"a\nbc\nd\n", capture_output=True, check=True).stdout
    assert any(0x7F < ord(character) < 0xFFFD for character in piped.decode())
    assert on_terminal(*words, stdin="a\nbc\nd\n") == piped
