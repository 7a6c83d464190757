"""Starting ranks, stopping them, and what happens when one hangs."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import pytest
from endless_runs import assert_goes_on_as_unbroken, has_ended, saved_step, start_endless
from harness import PAWL, launcher, logged, pawl, refusal, run_command, wait_until
from tiny_runs import ON_TEXT, tensors_of, write_text


def assert_lost_nothing(said):
    assert said.count("stopped and saved") == 1 and "pawl: error" not in said
    assert saved_step() == logged("run")[-1]["step"]


def test_pawl_starts_its_own_ranks():
    write_text("a text; $HOME.txt")
    done = pawl(*ON_TEXT, "data.train=a text; $HOME.txt", "mesh.data=2", "mesh.tensor=2", "out=run", "--json")
    assert "mesh: 4 ranks" in done.stderr and json.loads(done.stdout.splitlines()[-1])["status"] == "complete"
    assert refusal(*ON_TEXT, "data.train=lost.txt", "mesh.data=2").count("pawl: error") == 1
    assert "has cores for at most" in refusal(*ON_TEXT, "mesh.data=4096")
    assert "openmpi-bin" in refusal(*ON_TEXT, "mesh.data=2", env={"PATH": "/nowhere"})


@pytest.mark.parametrize("mesh", [["mesh.data=2"], ["mesh.data=2", "mesh.tensor=2"]])
def test_out_alone_continues_a_mesh_to_the_bit(mesh):
    if "mesh.tensor=2" in mesh and len(os.sched_getaffinity(0)) < 2:
        pytest.skip("pawl restores tensor parallelism only with a core for each rank")
    write_text()
    pawl(*ON_TEXT, *mesh, "out=unbroken")
    pawl(*ON_TEXT, *mesh, "out=run", "stop.step=3")
    assert "rounding" not in pawl("train", "out=run").stderr
    assert tensors_of("run", 6) == tensors_of("unbroken", 6)


# A terminal, timeout(1) and a scheduler signal the whole group, and so mpirun too.
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGHUP)]
)
def test_a_signal_to_pawl_saves_its_ranks(send, number):
    job, _ = start_endless([], "mesh.data=2", start_new_session=True)
    send(job.pid, number)
    assert_lost_nothing(job.communicate()[1])
    assert job.returncode == 128 + number


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGXCPU])
def test_a_schedulers_warning_saves(number):
    job, _ = start_endless([])
    job.send_signal(number)
    assert_lost_nothing(job.communicate()[1])
    assert job.returncode == 128 + number


def test_ranks_end_with_the_pawl_that_started_them():
    job, ranks = start_endless([], "mesh.data=2")
    job.kill()
    job.communicate()
    wait_until(lambda: all(map(has_ended, ranks.values())))


def test_a_killed_rank_is_reported():
    job, ranks = start_endless([], "mesh.data=2")
    os.kill(ranks[1], signal.SIGKILL)
    assert "a rank was ended by signal 9" in job.communicate()[1] and job.returncode == 137


def test_a_slow_save_outlasts_the_users_mpirun():
    job, ranks = start_endless(launcher(2))
    job.terminate()
    time.sleep(0.5)  # mpirun wakes the ranks, and sends SIGTERM a second later
    os.kill(ranks[1], signal.SIGSTOP)
    time.sleep(2.5)  # and SIGKILL after another
    os.kill(ranks[1], signal.SIGCONT)
    assert_lost_nothing(job.communicate()[1])
    assert_goes_on_as_unbroken()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_frozen_rank_is_named(victim):
    job, ranks = start_endless([], "mesh.data=2", "mesh.timeout_minutes=0.05")
    os.kill(ranks[victim], signal.SIGSTOP)
    said = job.communicate()[1]
    assert job.returncode == 1 and said.count("pawl: error") == 1
    assert f"rank {victim} (process {ranks[victim]} on " in said and "mesh.timeout_minutes" in said
    assert has_ended(ranks[0]) and has_ended(ranks[1])


@pytest.mark.parametrize("late", [0, 1])
def test_a_rank_that_never_joins_is_named(late):
    ranks = [[PAWL, *ON_TEXT, "mesh.timeout_minutes=0.02"], ["sleep", "600"]]
    command = [*launcher(2)[:-1], "1", *ranks[1 - late], ":", "-np", "1", *ranks[late]]
    done = run_command(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("pawl: error") == 1 and f"rank {late} hangs" in done.stderr


def test_a_rank_that_is_stuck_in_a_read_is_named():
    write_text()
    os.mkdir("model")
    os.mkfifo("model/config.json")
    said = pawl(*ON_TEXT, "model.name=model", "mesh.data=2", "mesh.timeout_minutes=0.05", status=1).stderr
    assert "rank 0 (process" in said


def test_a_suspended_job_does_not_hang():
    job, ranks = start_endless([], "mesh.data=2", "mesh.timeout_minutes=0.05")
    for number in (signal.SIGSTOP, signal.SIGCONT):
        time.sleep(4 * (number == signal.SIGCONT))
        for pid in ranks.values():
            os.kill(pid, number)
    time.sleep(0.3)
    job.terminate()
    assert_lost_nothing(job.communicate()[1])


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_pipe_does_not_block_a_stop(ranks):
    reader, writer = os.pipe()
    job, _ = start_endless([], f"mesh.data={ranks}", "logging.every_steps=1", stdout=writer, stderr=writer)
    filler = os.open(f"/proc/self/fd/{writer}", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(filler, b"\n")
    os.close(filler)
    time.sleep(0.5)
    job.terminate()
    assert job.wait(20) == 143 and saved_step() == logged("run")[-1]["step"]
    os.close(reader)
    os.close(writer)


def test_only_a_mesh_starts_mpi():
    broken = {"OMPI_MCA_pml": "none-such"}
    assert pawl("--version", ranks=2, env=broken).stdout == pawl("--version").stdout
    # Another MPI program's rank may run pawl.
    inside = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
    assert pawl("plan", "model.name=t5-tiny", "plan.tflops=1", env=broken | inside).stdout


def test_a_rank_that_is_alone_refuses():
    write_text()
    assert "4 copies of pawl" in refusal(*ON_TEXT, env={"PMI_RANK": "0", "PMI_SIZE": "4"})
    assert "--mpi=pmix" in refusal(*ON_TEXT, env={"SLURM_STEP_NUM_TASKS": "2"})
    assert "mesh.data=2" in refusal(*ON_TEXT, env={"WORLD_SIZE": "2", "LOCAL_RANK": "0"})
    assert not Path("runs").exists()


GROUPS = {
    1: {
        "memory/memory.limit_in_bytes": "300000000",
        "memory/memory.stat": "rss 5\ntotal_rss 200000000",
        "cpu/cpu.cfs_quota_us": "50000",
        "cpu/cpu.cfs_period_us": "100000",
    },
    2: {"memory.max": "300000000", "memory.stat": "anon 200000000", "cpu.max": "50000 100000"},
}


@pytest.mark.parametrize("version", GROUPS)
def test_the_limits_of_a_control_group_count(version):
    for name, text in GROUPS[version].items():
        Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("groups", name).write_text(text + "\n")
    confined = ["unshare", "-rm", "sh", "-c", 'mount --bind groups /sys/fs/cgroup && exec "$0" "$@"']
    if run_command([*confined, "true"]).returncode != 0:
        pytest.skip("this system allows no private mounts")
    write_text()
    said = run_command([*confined, PAWL, *ON_TEXT, "out=run"], capture_output=True, text=True).stderr
    assert "on 1 thread" in said
    large = [*confined, PAWL, *ON_TEXT, "model.overwrite.d_ff=100000"]
    said = run_command(large, capture_output=True, text=True).stderr
    assert "does not fit in memory" in said and "85.8 MiB" in said
