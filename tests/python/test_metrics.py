"""The metrics beside rouge-score, NLTK, sacrebleu, scikit-learn and SciPy."""

import gzip
import json
import re
import string
import unicodedata
from itertools import product, zip_longest
from random import Random
from statistics import mean
from types import SimpleNamespace

import pytest
import sacrebleu
from harness import BUILD, run_command
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats
from sklearn import metrics

ROUGES = ["rouge1", "rouge2", "rougeL"]


def answers(lines, *words):
    text = "".join(line + "\n" for line in lines)
    done = run_command([BUILD / "score_text", *words], input=text, capture_output=True, text=True, check=True)
    return done.stdout.split("\n")[:-1]


def scores(names, *sets):
    """One result for each list of predictions."""
    return [json.loads(line) for line in answers([json.dumps(items, ensure_ascii=False) for items in sets], names)]


def paired(texts, references, **members):
    return [{"text": str(a), "references": [str(b)], **members} for a, b in zip(texts, references, strict=True)]


def percent(value):
    return pytest.approx(100 * value, abs=1e-9)


def check_stems(words):
    stem = PorterStemmer().stem
    assert dict(zip(words, answers(words), strict=True)) == {word: stem(word) for word in words}


def test_stems_of_every_rule_equal_nltks():
    stems = ["", "a", "y", "b", "by", "ay", "yy", "ow", "hop", "hopp", "fall", "fizz", "snow", "rat", "troubl", "geo"]
    stems += ["controll", "digit", "organiz", "adop", "s2", "sayy"]
    endings = """sses ies ied ss s eed ed ing y e ational tional enci anci izer bli alli entli eli ousli ization ation
        ator alism iveness fulness ousness aliti iviti biliti fulli logi logy icate ative alize iciti ical ful ness al
        ance ence er ic able ible ant ement ment ent ion sion tion ou ism ate iti ous ive ize ll ationally"""
    irregular = "sky skies dying lying tying news howe innings outing cannings proceed exceed succeed"
    regular = ["".join(parts) for parts in product(stems, endings.split(), ["", "s", "ing", "ly"])]
    check_stems(regular + irregular.split())


def test_stems_of_real_words_equal_nltks(shared):
    texts = [gzip.decompress(path.read_bytes()).decode() for path in (shared / "data/text").glob("*.txt.gz")]
    words = {word for piece in set(" ".join(texts).split()) for word in re.findall("[a-z0-9]+", piece.lower())}
    assert len(words) > 50_000
    check_stems(sorted(words))


def made_up_text(random):
    words = "the The cats cat was wa running runs ran skies sky 3.14 1,000 it's café naïve İstanbul \u212aelvin"
    words = [*words.split(), "ΟΔΟΣ", "οδος", "a_b", "x-y", "ß", "中文", "?", "(the)"]
    gaps = [" ", " ", " ", "  ", "\n", "\u00a0", ", ", ""]
    return "".join(random.choice(words) + random.choice(gaps) for _ in range(random.choice([0, 1, 2, 5, 12, 30])))


def test_rouge_equals_the_packages_with_the_best_reference():
    random, scorer = Random(1), RougeScorer(ROUGES, use_stemmer=True)
    cases = [(made_up_text(random), [made_up_text(random) for _ in range(random.randint(1, 3))]) for _ in range(400)]
    results = scores("rouge1,rouge2,rougeL", *[[{"text": text, "references": wanted}] for text, wanted in cases])
    for (text, references), result in zip(cases, results, strict=True):
        assert result == {name: percent(score.fmeasure) for name, score in scorer.score_multi(references, text).items()}


def test_bleu_and_chrf_equal_sacrebleus():
    random = Random(6)
    marks = [
        "",
        "",
        "-\n",
        "&amp;",
        "&amp;lt;",
        "&quot;",
        "<skipped>",
        "1.",
        ".5",
        "2-3",
        "...",
        ",,",
        "\x1c",
        "\u2003",
    ]
    marks += string.punctuation

    def varied(text):
        return "".join(part if random.random() < 0.9 else random.choice(marks) for part in re.split("( )", text))

    corpora = []
    for _ in range(150):
        texts = [made_up_text(random) + random.choice(marks) for _ in range(random.randint(1, 4))]
        references = [[varied(text) for _ in range(random.randint(1, 3))] for text in texts]
        made = [varied(text) if random.random() < 0.8 else made_up_text(random) for text in texts]
        corpora.append([{"text": a, "references": b} for a, b in zip(made, references, strict=True)])
    results = scores("bleu,chrf", *corpora)
    for corpus, result in zip(corpora, results, strict=True):
        made = [item["text"] for item in corpus]
        streams = list(zip_longest(*[item["references"] for item in corpus]))
        bleu, chrf = sacrebleu.corpus_bleu(made, streams), sacrebleu.corpus_chrf(made, streams)
        assert result == {"bleu": percent(bleu.score / 100), "chrf": percent(chrf.score / 100)}
    assert len({result["bleu"] for result in results}) > 75


def test_code_is_also_scored_by_its_characters():
    code, prose = scores("auto", paired(["f(x[0]);"], ["f(x[0]) + 1;"]), paired(["No."], ["It is not, he said."]))
    assert "chrf" in code and "chrf" not in prose


def test_chrf_is_added_where_rouge_cannot_see_the_task():
    sentence = "Well, I told Ann that it was far too late to go."
    values = paired(["smith john"], ["Smith John"])
    edits = paired([sentence.lower()], [sentence], prompt="punctuate: well i told ann that it was far too late to go")
    for result in scores("auto", values, edits):
        assert result["rougeL"] == 100 and result["chrf"] < 90 and result["exact_match"] == 0
    assert "chrf" not in scores("auto", paired([sentence], [sentence], prompt="What did you say to her?"))[0]


def test_exact_match_is_exact_unless_a_benchmark_defines_it():
    from transformers.data.metrics.squad_metrics import compute_exact

    def bare(text):
        return text.lower().translate(str.maketrans("", "", string.punctuation)).split()

    random = Random(2)
    changes = [str.upper, str.lower, lambda t: f" {t} .", lambda t: t.replace(" ", "\t "), lambda t: t.replace(" ", "")]
    changes += [lambda t: t + "。", lambda t: "a " + t, lambda t: t.replace("-", " ")]
    cases = [(text, change(text)) for text in [made_up_text(random) for _ in range(60)] for change in changes]
    cases = [(a, b) for a, b in cases if "σ" not in (a + b).lower()]
    cases += [("1987-03-14", "19870314"), ("The end", "end"), ("“the” an", "“ ”"), ("then", "n"), (" a\n", "a")]
    for name, benchmark, matches in [
        ("exact_match", None, lambda a, b: a.strip() == b.strip()),
        ("normalized_exact_match", None, lambda a, b: bare(a) == bare(b)),
        ("exact_match", "natural-instructions", lambda a, b: bare(a) == bare(b)),
        ("exact_match", "squad", compute_exact),
    ]:
        results = scores(name, *[paired([a], [b], benchmark=benchmark) for a, b in cases])
        assert [result[name] for result in results] == [100 * matches(a, b) for a, b in cases]
        assert {result[name] for result in results} == {0, 100}


@pytest.mark.parametrize(
    ("text", "reference", "words", "wanted_words"),
    [
        ("Кошка сидит, на окне", "кошка спит на ОКНЕ.", "кошка сидит на окне", "кошка спит на окне"),
        ("我喜欢GPU猫。", "我很喜欢 gpu", "我 喜 欢 gpu 猫", "我 很 喜 欢 gpu"),
        ("ｶﾞｽです", "ガスだ", "ガ ス で す", "ガ ス だ"),
        ("ที่นี่ดี", "ที่นั่นดี", "ที่ นี่ ดี", "ที่ นั่ น ดี"),
        ("किताब पढ़ो", "किताबें पढ़ो।", "किताब पढ़ो", "किताबें पढ़ो"),
        ("사람은 모두", "사람은 누구나", "사람은 모두", "사람은 누구나"),
        ("Straße e\u0301te\u0301 running", "STRASSE été runs", "strasse été run", "strasse été run"),
    ],
)
def test_unicode_rouge_finds_the_words_of_any_script(text, reference, words, wanted_words):
    expected = RougeScorer(ROUGES, tokenizer=SimpleNamespace(tokenize=str.split)).score(wanted_words, words)
    (result,) = scores("unicode_rouge1,unicode_rouge2,unicode_rougeL", paired([text], [reference]))
    assert result == {f"unicode_{name}": percent(score.fmeasure) for name, score in expected.items()}


def test_unicode_rouge_sees_every_language_in_any_normal_form(shared):
    paths = sorted((shared / "data/text/udhr").glob("*.txt"))
    assert len(paths) == 19
    for path in paths:
        text, other = sorted(path.read_text().splitlines(), key=len)[-2:]
        same, different = scores(
            "unicode_rougeL", paired([unicodedata.normalize("NFD", text)], [text]), paired([other], [text])
        )
        assert same["unicode_rougeL"] == 100 and 0 < different["unicode_rougeL"] < 70, path.name


def test_label_metrics_equal_scikit_learns():
    random = Random(3)
    for labels in [
        ["not_equivalent", "equivalent"],
        ["0", "1"],
        ["No", "Yes"],
        ["cat", "dog"],
        ["a", "b", "c", "d"],
    ] * 4:
        wanted = labels + random.choices(labels, k=random.randint(1, 60))
        made = [label if random.random() < 0.5 else random.choice([*labels, "neither"]) for label in wanted]
        if labels[0] in ("cat", "a"):
            f1 = metrics.f1_score(wanted, made, labels=labels, average="macro")
        else:
            valid = [a if a in labels else labels[b == labels[0]] for a, b in zip(made, wanted, strict=True)]
            f1 = metrics.f1_score(wanted, valid, pos_label=labels[1])
        (result,) = scores("accuracy,f1,macro_f1,matthews", paired([f" {label}\n" for label in made], wanted))
        assert result == {
            "label_accuracy": percent(metrics.accuracy_score(wanted, made)),
            "f1": percent(f1),
            "macro_f1": percent(metrics.f1_score(wanted, made, average="macro")),
            "matthews": percent(metrics.matthews_corrcoef(wanted, made)),
        }


def test_correlations_equal_scipys():
    random = Random(4)
    for scale, steps in product([0.2, -1e-3, 1e150], [3, 25, 10**6]):
        wanted = [scale * step for step in [0, 1] + random.choices(range(steps), k=50)]
        made = [value if random.random() < 0.5 else scale * random.randrange(steps) for value in wanted]
        texts, made = made + ["high", "", "nan", "0x10", "1.2.3"], made + [-1] * 5
        wanted += wanted[:5]
        (result,) = scores("pearson,spearman", paired(texts, wanted))
        assert result == {
            "pearson": percent(stats.pearsonr(made, wanted).statistic),
            "spearman": percent(stats.spearmanr(made, wanted).statistic),
        }


def test_undefined_scores_are_null():
    constant, wordy, lone = paired([0.1] * 3, [1, 2, 3]), paired([1, 2], [1, "two"]), paired([1], [1])
    assert scores("pearson,spearman", constant, wordy, lone) == [{"pearson": None, "spearman": None}] * 3
    assert scores("f1,matthews", paired(["no"] * 2, ["no"] * 2)) == [{"f1": None, "matthews": 0}]


def test_any_reference_is_a_right_label():
    items = [{"text": text, "references": ["cat", "kitten"]} for text in ["cat", "kitten", "Cat", "dog"]]
    assert scores("accuracy", items) == [{"label_accuracy": 50}]


def test_nanot5s_rouge_knows_only_the_decoded_target():
    item = {"text": "I do n't know", "references": ["I do n't know"], "target": "I don't care"}
    assert scores("rougeL,nanot5_rougeL", [item]) == [{"rougeL": 100, "nanot5_rougeL": 75}]


def test_each_task_gets_its_own_metrics_and_overall_is_their_mean():
    items = paired(["acceptable"] * 3, ["acceptable", "unacceptable", "acceptable"], task="c", benchmark="cola")
    items += paired(["entailment"], ["entailment"], task="q", benchmark="qnli")
    items += paired([1, 2, 3], [1, 3, 2], task="s", benchmark="stsb")
    items += paired(["a cat"], ["a dog"], task="english") + paired(["кот"], ["Кот"], task="russian")
    Random(5).shuffle(items)
    (result,) = scores("auto", items)
    plain = {"examples", *ROUGES, "exact_match", "chrf"}
    assert {task: set(found) for task, found in result["tasks"].items()} == {
        "c": {"examples", "label_accuracy", "matthews"},
        "q": {"examples", "label_accuracy"},
        "s": {"examples", "pearson", "spearman"},
        "english": plain,
        "russian": plain | {f"unicode_{name}" for name in ROUGES},
    }
    assert result["tasks"]["c"]["label_accuracy"] == percent(2 / 3)
    assert (result["label_accuracy"], result["pearson"], result["unicode_rougeL"]) == (75, 50, 100)
    assert result["rougeL"] == percent(mean([0.5, 0]))
