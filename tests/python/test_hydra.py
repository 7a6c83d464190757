"""Settings files mean what they mean to hydra-core."""

import json
import random
from pathlib import Path

import hydra
import pytest
import yaml
from harness import BUILD, command_output
from omegaconf import OmegaConf

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `_self_`")


def ours(commands):
    lines = "".join(json.dumps(words) + "\n" for words in commands)
    return [json.loads(line) for line in command_output([BUILD / "print_settings"], input=lines.encode()).splitlines()]


def theirs(path, *words):
    with hydra.initialize_config_dir(str(Path(path).resolve().parent), version_base="1.3"):
        return OmegaConf.to_container(hydra.compose(Path(path).stem, list(words)), resolve=True)


def write(path, contents, package=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text((f"# @package {package}\n" if package else "") + yaml.safe_dump(contents, sort_keys=False))


def random_configs(rng, top):
    """A tree of config groups and words for it. All land below model.overwrite, which takes any keys."""
    below = "model.overwrite"

    def keys():
        values = [rng.randrange(1000), [rng.randrange(9)], {rng.choice("pq"): rng.randrange(1000)}]
        return {key: values[i] for i, key in enumerate("xyz") if rng.random() < 0.7} | {f"n{rng.randrange(999)}": 1}

    def with_list(entries, overrides=()):
        entries = rng.sample(entries, len(entries))
        if rng.random() < 0.6:
            entries.insert(rng.randrange(len(entries) + 1), "_self_")
        return {"defaults": entries + list(overrides)}

    def some(*entries):
        return [entry for entry in entries if rng.random() < 0.5]

    def option():
        return rng.choice(["one", "two"])

    def header():
        return rng.choice([None, None, below, f"{below}.z", f"_global_.{below}.w"])

    for name in ("one", "two"):
        nested = some({"inner": option()}, rng.choice(["base", "base@_here_", "base@z"]), {"optional gone": "one"})
        write(f"{top}/model/overwrite/{name}.yaml", with_list(nested) | keys(), header())
        write(f"{top}/model/overwrite/inner/{name}.yaml", keys(), header())
        write(f"{top}/side/{name}.yaml", keys(), header())
        extra = with_list(some("/model/overwrite/base"), some({"override /model/overwrite": option()}))
        write(f"{top}/experiment/{name}.yaml", extra | {"model": {"overwrite": keys()}}, "_global_")
    write(f"{top}/model/overwrite/base.yaml", keys(), header())
    write(f"{top}/common.yaml", {"model": {"overwrite": keys()}})
    side = f"side@{below}.{rng.choice('zs')}"
    entries = [*some("common"), {side: rng.choice([option(), ["two", "one"], None])}]
    primary = with_list([{"model/overwrite": option()}, *entries], some({f"override {side}": option()}))
    write(f"{top}/config.yaml", primary | {"model": {"overwrite": keys()}})
    choices = [f"model/overwrite={option()}", f"+experiment={option()}", f"{side}={option()}", f"++{below}.x=-1"]
    return [f"{top}/config.yaml", *some(*choices)]


def test_defaults_lists_compose_as_in_hydra():
    commands = [random_configs(random.Random(seed), f"configs{seed}") for seed in range(25)]
    commands += [[words[0], "~model/overwrite"] for words in commands[:3]]
    for words, settings in zip(commands, ours(commands), strict=True):
        assert settings == {"model.overwrite": theirs(*words)["model"]["overwrite"]}, words


@pytest.mark.parametrize("words", [[], ["rate=0.5", "seed=7", "out=runs/${seed}", "optim.total_steps=1_000"]])
def test_interpolations_resolve_as_in_omegaconf(words, monkeypatch):
    monkeypatch.setenv("PLACE", "/data/my place")
    Path("config.yaml").write_text(r"""
        rate: 5e-5
        seed: 3
        names: [a, b]
        out: ${oc.env:PLACE}/${seed}-${rate}-${optim.grad_clip}-${logging.grad_l2}
        optim: {base_lr: '${rate}', total_steps: 65_536, warmup_steps: '${.total_steps}', grad_clip: 1.0}
        eval: &often {every_steps: '${..seed}'}
        checkpoint: ${eval}
        logging: {<<: *often, grad_l2: false}
        data: {train: ['${names[1]}.txt', '${names.0}', '${.0}'], valid: '${names}'}
        model: {name: '${oc.env:UNSET,t5-small}', config: '\${seed} \\${seed} \\\${seed} $seed a\b'}
    """)
    expected = theirs("config.yaml", *words)
    flat = {key: expected[key] for key in ("seed", "out")}
    for group, members in expected.items():
        flat |= {f"{group}.{key}": value for key, value in members.items()} if isinstance(members, dict) else {}
    assert ours([["config.yaml", *words]]) == [flat]


def test_a_task_file_beside_the_config_is_the_one_that_counts():
    write("default.yaml", {"defaults": ["_self_", {"task": "pt"}], "mode": "pt", "optim": {"base_lr": 0.02}})
    write("task/pt.yaml", {}, "_global_")
    write("task/ft.yaml", {"mode": "ft", "optim": {"base_lr": 0.003}}, "_global_")
    write("task/mine.yaml", {"defaults": ["ft"], "seed": 1}, "_global_")
    assert ours([["default.yaml", f"task={task}"] for task in ("pt", "ft", "mine")]) == [
        {"task": "pt", "optim.base_lr": 0.02},
        {"task": "ft", "optim.base_lr": 0.003},
        {"task": "ft", "optim.base_lr": 0.003, "seed": 1},
    ]
