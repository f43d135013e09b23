"""One Open MPI job on hosts 2 and 3, launched from host 1 by an agent that passes nothing on."""

import re
from pathlib import Path

from hosts.members import on_host
from mpi.jobs import EXERCISE, ExerciseTest, mpirun

AGENT = Path(__file__).with_name("agent")


def across_hosts(*words, options=(), environment=None):
    return mpirun(
        *("--allow-run-as-root", "--mca", "plm_rsh_agent", AGENT, "--host", "host-2:2,host-3:2"),
        *words,
        place=on_host(1),
        options=["--listen", "eth0", *options],
        environment=environment,
    )


class TwoHosts(ExerciseTest):
    allowed_paths = {"cma", "shm", "tcp"}

    def test_ranks_use_shared_memory_within_a_host_and_tcp_between_hosts(self):
        # Between hosts, Open MPI 4.1 hangs on a dynamic window, over a stock provider too.
        job = across_hosts(EXERCISE, "--no-dynamic-window")
        self.assert_exercised(job, 4)
        for path in ("shm", "tcp"):
            self.assert_every_rank_carried(job, 4, 1, path)

    def assert_ranks_see(self, words, environment):
        job = across_hosts(
            *words,
            *("sh", "-c", 'echo "seen: $MINE, $UNLISTED, $RDMUX_KEY, $FI_PROVIDER"'),
            options=["--key", "/a key; of ours"],
            environment={"MINE": "mine", "UNLISTED": "leaked", **environment},
        )
        seen = re.findall("seen: (.*)", job.output)
        self.assertEqual(seen, ["mine, , /a key; of ours, rdmux"] * 4, job)

    def test_settings_travel_beside_the_variables_that_the_user_exports(self):
        self.assert_ranks_see(["-x", "MINE"], {})

    def test_settings_travel_beside_the_variables_that_the_user_lists(self):
        self.assert_ranks_see([], {"OMPI_MCA_mca_base_env_list": "MINE"})
