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
from scipy.stats import chisquare
from tiny_runs import sentences
from tokenizer_folders import T5_IDS, byt5, train_spiece, write

VOCABULARY = 24  # so small that random weights often end a text
T5 = dict(d_model=24, d_kv=7, d_ff=40, num_heads=3, num_layers=2, decoder_start_token_id=0, initializer_factor=1.5)
LONG_T5 = dict(T5, local_radius=3, global_block_size=4)
GPT = dict(n_embd=24, n_head=3, n_layer=2, n_positions=64, bos_token_id=2, initializer_range=0.4)
SHAPES = {
    "t5": ("t5", T5),
    "longt5-local": ("longt5", dict(LONG_T5, encoder_attention_type="local")),
    "longt5-global": ("longt5", dict(LONG_T5, encoder_attention_type="transient-global")),
    "gpt2": ("gpt2", GPT),
    "gptj": ("gptj", dict(GPT, rotary_dim=4)),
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
        {"text": tokenizer.decode(ids, skip_special_tokens=True), "ids": ids} for ids in expected
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 2.5},  # with transformers' top_k of 50
        {"temperature": 1.5, "top_k": 0},
        {"top_k": 7},
        {"top_p": 0.6, "top_k": 0},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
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
    for coldest in ({"temperature": 0}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 0}):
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
    assert [json.loads(line)["ids"] for line in done.stdout.splitlines()] == expected
    assert "fill the model's 16 positions" in done.stderr
    assert "line 3: the prompt has 17 tokens, and the model has only 16 positions" in done.stderr


def test_of_generation_config_only_the_ends_are_used():
    saved_model("gpt2"), add_tokenizer()
    (plain,) = ids_of("model", ["abc"])
    assert pawl("generate", "model", "abc").stderr == ""
    write("model", generation_config={"eos_token_id": [1, plain[0]], "num_beams": 5, "pad_token_id": 0})
    assert ids_of("model", ["abc"]) == [plain[:1]] != [plain]
    assert '{"num_beams": 5}' in pawl("generate", "model", "abc").stderr
    assert ids_of("model", ["abc"], "model.overwrite.eos_token_id=1") == [plain]
    pawl("convert", "model", "copy")
    assert transformers.GenerationConfig.from_pretrained("copy").eos_token_id == [1, plain[0]]

    for broken in ('{"eos_token_id": 24}', '{"eos_token_id": "</s>"}', "[", ""):
        Path("model/generation_config.json").write_text(broken)
        done = pawl("generate", "model", "abc", "--json")
        assert json.loads(done.stdout)["ids"] == plain and "generation_config.json" in done.stderr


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
