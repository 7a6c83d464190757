"""nanoT5's recipe at full size ends on the same bytes after a SIGKILL. It works in the current folder.

python gpu_kill.py [--rehearse]
"""

import filecmp
import signal
import subprocess
import sys
from pathlib import Path

from gpu import REHEARSAL, Job, pawl_words
from harness import PAWL, Process, logged, pawl, wait_until


def main():
    job, saved = (REHEARSAL, 1) if "--rehearse" in sys.argv else (Job(), 4)
    words = ["train", *pawl_words(job, Path.cwd()), "checkpoint.keep_last=1"]
    saving = [f"checkpoint.every_steps={saved}", "checkpoint.background=false"]

    def checkpoints():
        return [int(path.name[5:]) for path in Path("killed/checkpoints").glob("step-*[0-9]")]

    with Process([PAWL, *words, *saving, "out=killed"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        wait_until(checkpoints, run)
        run.kill()
        assert run.wait() == -signal.SIGKILL
    # The unbroken run replays graphs for steps that the resumed one launches op by op.
    start = max(checkpoints())
    end = start + saved
    for out in ("killed", "unbroken"):
        pawl(*words, "checkpoint.every_steps=0", f"stop.step={end}", f"out={out}")
    killed, unbroken = ([record["loss"] for record in logged(out)] for out in ("killed", "unbroken"))
    print(f"Resumed from step {start}. Losses: {killed}", flush=True)
    assert len(killed) == end and None not in killed and killed == unbroken, unbroken
    for name in ("model.safetensors", "optimizer.safetensors"):
        paths = [Path(out, f"checkpoints/step-{end}", name) for out in ("killed", "unbroken")]
        assert filecmp.cmp(*paths, shallow=False), f"{name} differs"
        print(f"ok {name}: the same {paths[0].stat().st_size:,} bytes at step {end}", flush=True)


if __name__ == "__main__":
    main()
