"""Runs a job under `rdmux run --mpi`, and checks from --stats that rdmux carried it."""

import os
from pathlib import Path

from stock.harness import Side, StockTest, alone

EXERCISE = Path(os.environ["TEST_PROGRAMS"]) / "exercise"
# Of the longest message, which each rank of exercise.c sends twice, puts and gets.
EXERCISE_BYTES = 4 * 300_000


def mpirun(*words, place=(), options=(), environment=None):
    launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", 1]
    return alone(
        [*place, *launcher, *words], options=["--mpi", *options], environment=environment
    )


class MpiTest(StockTest):
    front_end = "libfabric"

    def assert_every_rank_carried(self, job, ranks, at_least, path=None):
        self.assertEqual(len(job.stats), ranks, job)
        for line in job.stats:
            rank = Side(job.command, job.output, [line])
            self.assert_carried(rank, rank, path, at_least)


class ExerciseTest(MpiTest):
    known_mistakes = ("a receive from",)  # it cuts messages short on purpose

    def assert_exercised(self, job, ranks):
        self.assertIn(f"{ranks} ranks passed", job.output)
        self.assert_every_rank_carried(job, ranks, EXERCISE_BYTES)
