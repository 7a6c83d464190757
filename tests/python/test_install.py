"""What `make install` and `make package` give, used from outside the checkout; and the examples, built against it."""

import os
import re
import shutil
from pathlib import Path
from random import Random

import pytest
import torch
from harness import BUILD, ROOT, pawl, pawl_json, run_command
from libpawl import PROTOTYPES
from safetensors.torch import load_file
from t5_reference import loss_on, random_config, relative_error, saved_model, trained_weights
from tiny_runs import files_of

STORED_RUN = ROOT / "tests/stored-runs/v1/run"
FUNCTIONS = sorted(name for _, name, _ in PROTOTYPES)


def output(*command, **variables):
    done = run_command(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and moved to another."""
    first = tmp_path_factory.mktemp("install") / "first"
    output("cmake", "--install", BUILD, "--prefix", first)
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    """Built through the CMake package, from their installed sources."""
    build = tmp_path_factory.mktemp("examples")
    output("cmake", "-S", prefix / "share/doc/pawl/examples", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", build)
    return build


def pkg_config(prefix, *flags):
    return output("pkg-config", *flags, "pawl", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig").split()


def test_the_installed_files_name_neither_the_checkout_nor_the_prefix(prefix):
    version, *lines = output(prefix / "bin/pawl", "--version", PAWL_INSTRUCTION_SET="portable").splitlines()
    assert version.split() == ["pawl", *pkg_config(prefix, "--modversion")]
    assert lines[0] == "instruction set: portable" and lines[1].startswith("MPI: Open MPI")
    texts = [path.read_text() for path in [*prefix.glob("lib/cmake/pawl/*"), prefix / "lib/pkgconfig/pawl.pc"]]
    texts.append(output("readelf", "-d", prefix / "bin/pawl", prefix / "lib/libpawl.so"))
    assert not any(str(ROOT) in text or "/first" in text for text in texts)


def test_the_recipes_are_installed(prefix):
    assert files_of(prefix / "share/pawl/recipes") == files_of(ROOT / "recipes") != {}


def test_the_libraries_export_the_headers_functions_and_nothing_else(prefix):
    for flag, name in (("--dynamic", "libpawl.so"), ("--extern-only", "libpawl.a")):
        symbols = output("nm", flag, "--defined-only", prefix / "lib" / name)
        assert sorted(re.findall(r"^\w+ \w (\S+)$", symbols, flags=re.M)) == FUNCTIONS
    dynamic = output("readelf", "-d", prefix / "lib/libpawl.so")
    assert "soname: [libpawl.so.0]" in dynamic and "libmpi" not in dynamic


@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_the_header_stands_alone(prefix, compiler):
    Path("alone.c").write_text("#include <pawl.h>\n#include <stdio.h>\nint main(void) { puts(pawl_version()); }\n")
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "alone.c", "-o", "alone"]
    output(*compiler.split(), *flags, *pkg_config(prefix, "--cflags", "--libs"))
    assert output("./alone", LD_LIBRARY_PATH=f"{prefix}/lib").split() == pkg_config(prefix, "--modversion")


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_a_program_embeds_a_model(prefix, linking):
    flags = [*pkg_config(prefix, "--cflags", "--libs"), f"-Wl,-rpath,{prefix}/lib"]
    if linking == "static":
        flags = [f.replace("-lpawl", "-l:libpawl.a") for f in pkg_config(prefix, "--cflags", "--libs", "--static")]
    output("cc", prefix / "share/doc/pawl/examples/embed.c", *flags, "-o", "embed")
    words = [STORED_RUN, "the <extra_id_0> turns", "generate.num_beams=2"]
    ids, text = output("./embed", *words).splitlines()
    assert list(map(int, ids.split())) == pawl_json("vocab", "encode", *words[:2])[0]["ids"]
    assert text == pawl_json("generate", *words)[0]["text"]


STEPS, RATE, DECAY, CLIP = 6, 0.01, 0.1, 0.5
TRAINING = (
    f"model.name=start optim.name=adamw_torch optim.base_lr={RATE} optim.weight_decay={DECAY} optim.grad_clip={CLIP} "
    f"optim.total_steps={STEPS} optim.lr_scheduler=constant precision=fp32 threads=1 out=run"
).split()


def assert_trains_as_pytorch(printed, model, own, losses_at):
    """`own` are the program's parameters, and `losses_at` gives a step's losses in the order that it prints them."""
    named = dict(model.named_parameters()) | own
    start = {name: weight.detach().clone() for name, weight in named.items()}
    decays = [name for name, weight in named.items() if weight.dim() == 2 and "attention_bias" not in name]
    groups = [{"params": [weight], "weight_decay": DECAY * (name in decays)} for name, weight in named.items()]
    optimizer = torch.optim.AdamW(groups, lr=RATE)
    for step, line in zip(range(1, STEPS + 1), printed.splitlines(), strict=True):
        losses = losses_at(step)
        optimizer.zero_grad()
        sum(losses).backward()
        norm = torch.nn.utils.clip_grad_norm_(named.values(), CLIP)
        optimizer.step()
        assert norm > CLIP
        expected = [step, *(loss.item() for loss in losses), norm.item()]
        assert list(map(float, re.findall(r"\d[\d.]*", line))) == pytest.approx(expected, rel=1e-4)
    after = trained_weights("run") | load_file("run/model/own-parameters.safetensors")
    for name, weight in named.items():
        assert relative_error(after[name] - start[name], weight.detach() - start[name]) < 1e-3, name


def test_an_extra_loss_on_encoder_states_trains_as_in_pytorch(examples):
    from sentencepiece import SentencePieceProcessor

    vocabulary = shutil.copytree(STORED_RUN / "checkpoints/step-5", "vocabulary")
    model = saved_model("start", random_config(Random(0), vocab_size=256))
    words = [*TRAINING, f"model.tokenizer={vocabulary}"]
    printed = output(examples / "extra_loss", 4, *words) + output(examples / "extra_loss", STEPS, *words)

    texts = re.findall(
        r'"(.*?)"', re.search(r"sources\[.*?is_question", (ROOT / "examples/extra_loss.c").read_text(), re.S)[0]
    )
    ids = SentencePieceProcessor(f"{vocabulary}/spiece.model").encode(texts, add_eos=True)
    pairs = [{"input_ids": source, "labels": target} for source, target in zip(ids[:4], ids[4:], strict=True)]
    probe = torch.zeros(model.config.d_model, dtype=torch.double, requires_grad=True)
    is_question = torch.tensor([text.endswith("?") for text in texts[:4]]).double()

    def losses_at(_step):
        means = torch.stack([model.encoder(torch.tensor([source])).last_hidden_state[0].mean(0) for source in ids[:4]])
        return loss_on(model, pairs), torch.nn.functional.binary_cross_entropy_with_logits(means @ probe, is_question)

    assert_trains_as_pytorch(printed, model, {"probe": probe}, losses_at)


def commands():
    return re.findall(r"^  (\w+)  ", pawl("--help").stdout, flags=re.M)


def keys_of(command):
    return re.findall(r"^  ([\w.]+)=", pawl(command, "--help").stdout, flags=re.M)


def test_the_man_page_is_sound_and_has_every_command_and_key(prefix):
    page = prefix / "share/man/man1/pawl.1"
    assert not run_command(["groff", "-man", "-ww", "-z", "-Tutf8", page], capture_output=True).stderr
    text = " ".join(output("groff", "-man", "-Tutf8", "-P-cbou", page).split())
    assert len(commands()) >= 9
    for command in commands():
        examples = re.search(r"Examples:\n(.*?)\n\n", pawl(command, "--help").stdout + "\n", re.S)[1].splitlines()
        assert all(example.strip() in text for example in examples)
        assert all(f" {key}=" in text for key in keys_of(command))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pawl co", ["convert"]),
        ("pawl help ev", ["eval"]),
        ("pawl vocab tr", ["train", "trim"]),
        ("pawl train seed=1 optim.base", ["optim.base_lr="]),
        ("pawl train model.over", ["model.overwrite."]),
        ("pawl train optim.lr_scheduler=co", ["cosine", "constant"]),
        ("pawl train mesh.exact=", ["true", "false"]),
        ("pawl train data.train=se", []),
        ("pawl generate optim.base", []),
        ("pawl generate se", ["seed=", "sent text"]),
        ("pawl eval --j", ["--json"]),
    ],
)
def test_completion(prefix, typed, offered):
    """Where it offers nothing, bash completes a path."""
    Path("sent text").touch()
    script = 'source "$0"; COMP_LINE=$1 COMP_POINT=${#1}; _pawl; for w in "${COMPREPLY[@]}"; do echo "$w"; done'
    assert (
        output("bash", "-c", script, prefix / "share/bash-completion/completions/pawl", typed).splitlines() == offered
    )


def test_the_settings_reference_is_current():
    assert (ROOT / "docs/reference/settings.md").read_text() == pawl("--print", "settings").stdout, "run `make docs`"


def test_the_package_has_the_same_files_and_depends_on_each_library_they_load(prefix):
    output(
        "cpack", "--config", BUILD / "CPackConfig.cmake", "-B", Path.cwd(), "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd"
    )
    (package,) = Path().glob("pawl_*.deb")
    output("dpkg-deb", "--extract", package, "root")

    def files(folder):
        return {path.relative_to(folder) for path in Path(folder).rglob("*")}

    assert files("root/usr") == files(prefix)
    assert output("root/usr/bin/pawl", "--version") == pawl("--version").stdout
    needed = set(
        re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d", "root/usr/bin/pawl", "root/usr/lib/libpawl.so"))
    )
    depends = [entry.split()[0] for entry in output("dpkg-deb", "--field", package, "Depends").split(",")]
    assert len(needed) > 10 and needed <= {Path(path).name for path in output("dpkg", "--listfiles", *depends).split()}
