"""The manual's job script, on a real Slurm with two nodes.

`make test-slurm` runs this as root, in network and process namespaces of its own: the daemons can reach nothing else,
and none outlives the tests."""

import ctypes
import os
import re
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from endless_runs import ENDLESS, assert_goes_on_as_unbroken, saved_step, steps_logged
from harness import PAWL, ROOT, Process, command_output, logged, run_command, wait_until
from tiny_runs import write_text

NODES = ["node1", "node2"]
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
TmpFS={folder}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node[1-2] NodeAddr=127.0.0.1,127.0.0.1 Port=7001-7002 CPUs=1
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def ask(*command):
    time.sleep(0.2)  # it is used for polling
    return command_output(command, text=True).strip()


@pytest.fixture(autouse=True, scope="module")
def cluster(tmp_path_factory):
    assert os.getpid() == 1, "use make test-slurm"
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=os.uname().nodename))
    os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
    os.environ |= {"OMPI_MCA_btl_tcp_if_include": "lo", "PATH": f"{PAWL.parent}:{os.environ['PATH']}"}
    ask("ip", "link", "set", "lo", "up")
    ask("ip", "address", "add", "127.0.0.2/32", "dev", "lo")  # with only 127.0.0.1, getaddrinfo() sees no IPv4
    ask("mungekey", f"--keyfile={folder}/munge.key")
    with ExitStack() as daemons:

        def start(name, *command):
            log = daemons.enter_context((folder / f"{name}.log").open("w"))
            daemons.callback(Process(command, stdout=log, stderr=log).terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munge", "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("controller", "slurmctld", "-D")
        for node in NODES:
            (folder / node).mkdir()
            start(node, "unshare", "--uts", "sh", "-c", f"hostname {node} && exec slurmd -D -N {node}")
        wait_until(lambda: ask("sinfo", "--noheader", "--partition=usual", "--format=%D %t") == "2 idle")
        yield


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    ask("scancel", "--me")
    wait_until(lambda: not ask("squeue", "--noheader"))


class Job:
    def __init__(self, *words, least_seconds=1800):
        write_text()
        script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/guides/distributed.md").read_text(), re.S)[1]
        script = script.replace("train recipe.yaml out=runs/big", " ".join([*ENDLESS, *words, "out=run"]))
        Path("job.sh").write_text(script.replace("1800", str(least_seconds)))
        sizes = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1"]
        self.id = ask("sbatch", "--parsable", "--output=output", *sizes, "job.sh")
        self.wait_for_steps(0)

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", ask("scontrol", "show", "job", self.id))[1]

    def update(self, change):
        ask("scontrol", "update", f"JobId={self.id}", change)

    def wait_for_steps(self, restarts):
        wait_until(lambda: self.field("Restarts") == str(restarts) and self.field("JobState") == "RUNNING")
        wait_until(lambda: said().count("mesh: 2 ranks") > restarts)
        before = steps_logged()
        wait_until(lambda: steps_logged() > before)

    def wait_for_requeue(self):
        wait_until(lambda: self.field("JobState") not in ("RUNNING", "COMPLETING"))
        assert self.field("JobState") == "PENDING", said()

    def wait_for_end(self):
        wait_until(lambda: self.field("JobState") not in ("RUNNING", "COMPLETING"))
        assert not ask("squeue", "--noheader"), said()


def said():
    return Path("output").read_text() if Path("output").exists() else ""


def assert_saved(times):
    assert said().count("stopped and saved") == times and saved_step() == logged("run")[-1]["step"], said()


def test_a_run_goes_through_a_time_limit_a_preemption_and_a_requeue():
    job = Job()
    job.update("TimeLimit=10")
    job.wait_for_requeue()
    assert_saved(1)
    job.update("TimeLimit=1440")
    job.wait_for_steps(1)

    ask("sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true")
    job.wait_for_requeue()
    assert_saved(2)
    job.wait_for_steps(2)

    ask("scontrol", "requeue", job.id)
    job.wait_for_requeue()
    assert_saved(3)
    job.wait_for_steps(3)

    ask("scancel", "--signal=USR2", job.id)
    job.wait_for_end()
    assert_saved(4)
    assert job.field("ExitCode") == "140:0"
    assert_goes_on_as_unbroken()


def process_of(rank):
    for process in Path("/proc").glob("[0-9]*"):
        if (
            (process / "exe").exists()
            and (process / "exe").samefile(PAWL)
            and f"PMIX_RANK={rank}\0" in (process / "environ").read_text()
        ):
            return int(process.name)
    raise AssertionError(f"there is no rank {rank}")


def test_scancel_waits_for_a_slow_save():
    job = Job()
    ptrace, attach, detach = ctypes.CDLL(None).ptrace, 16, 17  # Slurm would undo a SIGSTOP
    slow = process_of(1)
    assert ptrace(attach, slow, None, None) == 0
    ask("scancel", job.id)
    time.sleep(5)
    assert ptrace(detach, slow, None, None) == 0
    job.wait_for_end()
    assert_saved(1)


def test_a_hang_restarts_the_job():
    job = Job("mesh.timeout_minutes=0.1", least_seconds=6)
    frozen = process_of(1)
    os.kill(frozen, signal.SIGSTOP)
    job.wait_for_requeue()
    assert f"rank 1 (process {frozen} on node2) hangs" in said()
    job.wait_for_steps(1)


def test_commands_without_a_mesh_need_no_mpi():
    write_text()
    done = run_command(["srun", "--nodes=2", "pawl", *ENDLESS], capture_output=True, text=True)
    assert done.returncode == 2 and "srun --mpi=pmix" in done.stderr
    assert ask("srun", "--nodes=2", "--mpi=pmix", "pawl", "--version") == ask("pawl", "--version")
