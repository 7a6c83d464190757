"""The means by which bench/gpu_counts.py counts: the launch log, and the interpreter of SASS."""

import json
import sys
from pathlib import Path

import harness
import pytest
from conftest import unavailable
from harness import BUILD, ROOT, pawl

sys.path.append(str(ROOT / "bench"))
import gpu_counts  # noqa: E402
import sass  # noqa: E402
from gpu import REHEARSAL, pawl_words  # noqa: E402


def block_of(*lines):
    listing = "Function : f\n" + "".join(f"/*{16 * i:04x}*/ {line} ;\n" for i, line in enumerate(lines))
    return sass.Block(sass.parse(listing)["f"], {}, lambda *_: b"", 0, 32).run()


@pytest.mark.parametrize(
    ("access", "pitch", "ways"),
    [
        ("LDS R2, [R1]", 0, 1),
        ("LDS R2, [R1]", 4, 1),
        ("STS [R1+0x4], R0", 16, 4),
        ("LDS R2, [R1]", 132, 1),
        ("LDS.64 R2, [R1]", 16, 2),
        ("LDS.128 R4, [R1]", 16, 1),
        ("LDSM.16.M88.4 R4, [R1]", 128, 8),
        ("LDSM.16.M88.4 R4, [R1]", 144, 1),
    ],
)
def test_bank_conflicts(access, pitch, ways):
    assert block_of("S2R R0, SR_TID.X", f"IMAD R1, R0, {pitch:#x}, RZ", access, "EXIT").worst_conflict[0] == ways


def test_a_warp_loops_as_long_as_its_slowest_lane_and_then_reconverges():
    loop = ["VIADD R0, R0, -0x8", "ISETP.GE.AND P0, PT, R0, RZ, PT", "@P0 BRA 0x20"]
    assert block_of("S2R R0, SR_TID.X", "BSSY B0, 0x60", *loop, "BSYNC B0", "EXIT").instructions == 2 + 4 * 3 + 2


def test_what_depends_on_data_is_not_guessed():
    with pytest.raises(sass.CannotCount):
        block_of("FADD R0, RZ, RZ", "ISETP.NE.AND P0, PT, R0, RZ, PT", "@P0 BRA 0x0", "EXIT")
    assert block_of("FADD R0, RZ, RZ", "LDS R1, [R0]", "EXIT").unjudged


def test_the_log_has_as_many_launches_as_a_step_that_is_run(monkeypatch):
    if not gpu_counts.LOGGER.exists():
        unavailable("the launch log is not built, since nvcc was not found")
    monkeypatch.setattr(harness, "PAWL", BUILD / "emulated/pawl")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

    def launches(steps):
        words = [*pawl_words(REHEARSAL, Path.cwd()), f"stop.step={steps}", f"out=run{steps}"]
        pawl("train", *words, env={"EMULATED_COUNTS": "counts.json"})
        return json.loads(Path("counts.json").read_text())["launches"]

    with gpu_counts.logged_step(REHEARSAL, []) as step:
        assert len(step.launches) == launches(2) - launches(1)
        assert all(launch["launch"] == "matmul" for op in step.ops if op.name == "matmul" for launch in op.launches)
