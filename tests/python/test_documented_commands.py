"""Every `pawl ...` command in README.md, docs/ and --help, so that none of them can rot.

1. Each has its subcommand, flags, keys and values checked by pawl's own parser.
2. Those in code blocks and --help are also run, page by page and in order, and must exit 0. Their sizes are cut down
   (SMALLER, SMALL_MODELS), the files that they name come from STAND_INS, and any `runs/NAME` that they read exists.
3. A command that matches NOT_RUN is only checked.
"""

import gzip
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest
from harness import PAWL, ROOT, launcher, pawl, run_command
from tiny_runs import TINY_SHAPE, sentences

NOT_RUN = {
    r"[ =]\.\.\.": "it leaves something out",
    r"hf://": "it reads a data set on the hub",
    r"^srun ": "it needs Slurm",
    r"step_383500|gpt-j-6b": "it is about the released GPT-J-6B",
    r"device=gpu": "it needs a GPU",
    r"(train|profile) \S*recipes/": "it is a published model at its full size",
}

SMALLER = {
    "optim.total_steps": 2,
    "optim.warmup_steps": 1,
    "optim.batch_size": 4,
    "optim.grad_acc": 4,
    "data.input_length": 32,
    "vocab.size": 100,
    "profile.first_step": 2,
    "generate.max_new_tokens": 4,
}
SMALL_MODELS = {
    r"t5-v1_[01]-\w+": "t5-tiny",
    r"gpt2-\d+m": "gpt2-tiny",
    r"gptj-6b": "gptj-tiny",
    r"DenseLm\d\w+": "DenseLmTinyR",
}

# What stands in for each name. A folder in the working folder takes the place of the hub model of that name.
STAND_INS = {
    "text.txt": ["corpus.txt", "held-out.txt", "corpus/a.txt", "my-texts/a.txt", "hebrew.txt", "english.txt", "FILE"],
    "text.txt.gz": ["books.txt.gz", "src/a.py.gz"],
    "text.jsonl.gz": ["corpus.jsonl.gz"],
    "prompts.txt": ["prompts.txt"],
    "pairs.csv": ["pairs.csv", "faq.csv", "dates.csv"],
    "reviews.csv": ["reviews.csv", "test-reviews.csv"],
    "new.csv": ["new.csv"],
    "pairs.jsonl": ["pairs.jsonl"],
    "chats.jsonl": ["chats.jsonl"],
    "articles.csv": ["news.csv"],
    "articles.jsonl": ["papers.jsonl"],
    "qnli.tsv": ["dev.tsv", "QNLI/dev.tsv", "glue/QNLI/train.tsv", "glue/QNLI/dev.tsv"],
    "instructions": ["data"],
    "sales.csv": ["sales.csv"],
    "sales.xlsx": ["sales.xlsx"],
    "questions.tsv": ["questions.tsv", "test.tsv"],
    "recipe.yaml": ["recipe.yaml"],
    ROOT / "recipes": ["recipes"],
    "stopped": ["runs/big", "runs/original"],
    "t5/model": ["google/flan-t5-small", "google-t5/t5-small", "google/t5-v1_1-base", "google/mt5-small", "my-model"],
    "t5/model/model.safetensors": ["logs/run/checkpoint-pt-65537/model.safetensors"],
    "gpt2/model": ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"],
    "tapas": ["tapas_sqa_base", "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"],
}

ADVICE = """
If the command is wrong, mend {page}. Otherwise edit tests/python/test_documented_commands.py:
  - it names a file or model that is missing: use a name from STAND_INS, or add yours there;
  - it is too large: add its key to SMALLER, or its preset to SMALL_MODELS;
  - it cannot run in CI: add a pattern to NOT_RUN, with the reason."""

COMMAND = r"(?:(?:mpirun|srun) [^`\n]*?)?pawl [a-z][^`\n]*"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HOME": "no-cache"}


def pages():
    paths = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    return [*(str(path.relative_to(ROOT)) for path in paths), "--help"]


def text_of(page):
    if page != "--help":
        return re.sub(r"\\\n\s*", "", (ROOT / page).read_text())
    names = re.findall(r"^  ([a-z]+)  ", pawl("--help").stdout, re.M)
    examples = [pawl(name, "--help").stdout.split("Examples:")[1].split("\n\n")[0] for name in names]
    return "".join(examples).replace("\n  ", "\n    ")


def in_blocks(text):
    indented = re.sub(r"^```.*?^```", lambda block: block[0].replace("\n", "\n    "), text, flags=re.M | re.S)
    return re.findall(rf"^ {{4,}}(?:\$ )?({COMMAND})$", indented, re.M)


def in_sentences(text):
    return re.findall(rf"`({COMMAND})`", text)


def words_of(command):
    """pawl's own words, as bash would split them, up to any pipe or redirection."""
    command = re.sub(r"\$'([^']*)'", lambda quoted: shlex.quote(quoted[1].replace(r"\n", "\n")), command)
    lexer = shlex.shlex(command[command.index("pawl ") + 5 :], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = [*lexer, "|"]
    return words[: next(i for i, word in enumerate(words) if word in ("|", "<", ">", "&&", "&", ";"))]


def attempt(words, ranks=1):
    options = {"input": "which one?\n", "capture_output": True, "text": True, "env": os.environ | OFFLINE}
    return run_command([*launcher(ranks), PAWL, *words], **options)


def parsing_problem(command):
    """Settings are parsed in order, before anything is opened. So if pawl objects to a last one, the rest are right."""
    name, *words = words_of(command)
    Path("empty.yaml").write_text("")
    if name in ("train", "plan", "profile"):  # their only operand is a settings file
        words = [word for word in words if "=" in word or word.startswith("--")]
    said = attempt([name, *words, "no.such_key=1"]).stderr
    only_names_it = not any("=" in word for word in words) and "usage: pawl" in said
    return None if "unknown key no.such_key" in said or only_names_it else said


def shrunk(words):
    if words[0] == "plan":
        return words
    for pattern, small in SMALL_MODELS.items():
        words = [re.sub(f"^model.name={pattern}$", f"model.name={small}", word) for word in words]
    words = [re.sub(r"/step-\d+", "/step-2", word) for word in words]
    given = {word.partition("=")[0] for word in words}
    if words[0] in ("train", "profile"):
        given |= {"optim.total_steps", "optim.batch_size", *(["data.input_length"] if "vocab.size" in given else [])}
    if words[0] == "eval" and any(word.startswith(("runs/tuned", "task=ft", "data.template=")) for word in words):
        given.add("generate.max_new_tokens")
    has_all_bytes = any(re.match(r"task=lm|model.name=(gpt|DenseLm)", word) for word in words)
    sizes = SMALLER | ({"vocab.size": 300} if has_all_bytes else {})
    return [*words, *(f"{key}={size}" for key, size in sizes.items() if key in given)]


def write_data():
    lines = sentences(60)
    pairs = [(" ".join(line.split()[:8]), line.split()[9]) for line in lines]
    files = {
        "text.txt": sentences(200),  # long enough for a language model to hold pieces out
        "text.jsonl": [json.dumps({"text": line}) for line in lines],
        "prompts.txt": lines[:2],
        "pairs.csv": ["question,answer", *map(",".join, pairs)],
        "reviews.csv": ["text,label", *(f"{source},{['good', 'bad'][i % 2]}" for i, (source, _) in enumerate(pairs))],
        "new.csv": ["id,text", *(f"{i},{source}" for i, (source, _) in enumerate(pairs[:2]))],
        "articles.csv": ["article,summary", *map(",".join, pairs)],
        "pairs.jsonl": [json.dumps({"source": source, "target": target}) for source, target in pairs],
        "chats.jsonl": [json.dumps({"prompt": [{"role": "user", "content": a}], "completion": b}) for a, b in pairs],
        "articles.jsonl": [json.dumps({"article": source, "abstract": target}) for source, target in pairs],
        "qnli.tsv": ["index\tquestion\tsentence\tlabel", *(f"0\t{a}\t{b}\tentailment" for a, b in pairs[:4])],
        "sales.csv": ["Region,Sold", "North,120", "South,85"],
        "questions.tsv": ["table_file\tquestion\tanswer_text", *["sales.csv\twhich region sold most?\tNorth"] * 4],
        "recipe.yaml": [*(word.replace("=", ": ") for word in SMALL_T5), "data.train: corpus.txt"],
    }
    for split in ("train", "test"):
        instances = [{"input": source, "output": [target]} for source, target in pairs[:4]]
        task = {"Definition": ["Go on."], "Positive Examples": [], "Negative Examples": [], "Instances": instances}
        files[f"instructions/splits/default/{split}_tasks.txt"] = [split]
        files[f"instructions/tasks/{split}.json"] = [json.dumps(task)]
    for name, contents in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(line + "\n" for line in contents))
    book = openpyxl.Workbook()
    for line in files["sales.csv"]:
        book.worksheets[0].append(line.split(","))
    book.save("sales.xlsx")
    for name in ("text.txt", "text.jsonl"):
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))


SMALL_T5 = ["model.name=t5-tiny", *TINY_SHAPE, "vocab.size=100", "data.input_length=32"]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_data()
        shutil.copy("text.txt", "corpus.txt")
        shutil.copytree(ROOT / "tests/tensorflow/release", "tapas")
        pawl(*shrunk(["train", "recipe.yaml", "out=t5"]))
        pawl(*shrunk(["train", "recipe.yaml", "out=stopped", "stop.step=1"]))
        pawl(*shrunk(["train", "task=ft", "model.name=t5", "data.train=pairs.jsonl", "out=tuned"]))
        pawl(*shrunk(["train", "model.name=tapas", "data.train=questions.tsv", "out=tables"]))
        gpt2 = ["model.name=gpt2-tiny", "data.train=text.txt", "vocab.size=300"]
        pawl(*shrunk(["train", *gpt2, "out=gpt2"]))
    return folder


def provide(source, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, name)


@pytest.mark.parametrize("page", pages())
def test_commands_parse(page):
    text = text_of(page)
    for command in in_blocks(text) + in_sentences(text):
        problem = parsing_problem(command)
        assert not problem, f"{page} shows\n  {command}\nwhich pawl does not accept:\n{problem}"


@pytest.mark.parametrize("page", pages())
def test_commands_run(page, stand_ins):
    commands = [line for line in in_blocks(text_of(page)) if not any(re.search(rule, line) for rule in NOT_RUN)]
    for source, names in STAND_INS.items() if commands else []:
        for name in names:
            provide(stand_ins / source, name)
    for command in commands:
        words = shrunk(words_of(command))
        for run in re.findall(r"(?<!out=)\bruns/[\w-]+", command):
            if not Path(run).exists():
                provide(stand_ins / ("tables" if words[0] == "ask" or run == "runs/tables" else "tuned"), run)
        done = attempt(words, ranks=2 if command.startswith("mpirun") else 1)
        assert done.returncode == 0, (
            f"{page} shows\n  {command}\nwhich was run as\n  pawl {shlex.join(words)}\n"
            f"and exits {done.returncode}:\n{done.stderr}{ADVICE.format(page=page)}"
        )


def test_commands_are_found_and_mistakes_noticed():
    page = "    $ pawl eval a \\\n        seed=1  # why\n\n```sh\nmpirun -np 2 pawl plan | less\n```\nOr `pawl ask b`."
    text = re.sub(r"\\\n\s*", "", page)
    assert [words_of(command) for command in in_blocks(text)] == [["eval", "a", "seed=1"], ["plan"]]
    assert in_sentences(text) == ["pawl ask b"]
    assert len(in_blocks(text_of("--help"))) > 20
    for wrong in ["trian", "train optim.lr=1", "train optim.name=adam", "eval a --jsno", "generate a stop.step=1"]:
        assert parsing_problem(f"pawl {wrong}")


@pytest.mark.parametrize("page", [*pages()[:-1], "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", text_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), f"{page} links to {link}, and there is no such file"
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert anchor in anchors, f"{page} links to {link}, and there is no such heading"
