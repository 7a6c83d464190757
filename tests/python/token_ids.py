"""Encodes lines with `pawl vocab encode`, and compares the ids with a reference's."""

import gzip
from pathlib import Path

import pytest
from harness import pawl


def lines_of(path):
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    return [line.removesuffix("\r") for line in text.split("\n") if line]


def printed_ids(model, lines):
    text = "".join(line + "\n" for line in lines)
    return pawl("vocab", "encode", Path(model).absolute(), stdin=text).stdout.splitlines()


def encode(model, lines):
    return [list(map(int, line.split())) for line in printed_ids(model, lines)]


def assert_same(lines, ours, theirs):
    different = [(line, a, b) for line, a, b in zip(lines, ours, theirs, strict=True) if a != b]
    if different:
        pytest.fail(f"{len(different)} of {len(lines)} lines differ; the first: {different[0]}")
