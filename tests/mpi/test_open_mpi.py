"""Programs under Open MPI, on one host."""

import tempfile
from pathlib import Path

from mpi.jobs import EXERCISE, ExerciseTest, MpiTest, mpirun

# hpcc reads one value from each line after the second.
HPCC_INPUT = [
    *("", "", "unused", 8),  # titles, and output to the usual file
    *(1, 100, 1, 20),  # one matrix size, and one block size
    *(0, 1, 1, 2),  # one grid, of 1 by 2 ranks
    16.0,  # the largest residual that passes
    *(1, 2, 1, 4, 1, 2, 1, 1, 1, 1, 1, 1, 2, 64, 0, 0, 1, 8),  # one variant of the algorithm
    *("", 0, "", 0, ""),  # no further sizes for the transposition
]


class Exercise(ExerciseTest):
    def test_collectives_probes_cancel_and_one_sided_operations_work(self):
        for ranks in (2, 8):
            with self.subTest(ranks=ranks):
                self.assert_exercised(mpirun("-np", ranks, EXERCISE), ranks)


class StockPrograms(MpiTest):
    def test_netpipe_finds_every_byte_intact(self):
        largest = 1 << 20
        job = mpirun("-np", 2, "NPopenmpi", "-i", "-n", 3, "-u", largest)
        self.assertIn("Integrity check passed", job.output)
        self.assertNotIn("failed", job.output)
        self.assert_every_rank_carried(job, 2, 3 * largest)

    def test_hpcc_verifies_its_results(self):
        folder = Path(tempfile.mkdtemp())
        (folder / "hpccinf.txt").write_text("".join(f"{value}\n" for value in HPCC_INPUT))
        job = mpirun("-np", 2, "--wdir", folder, "hpcc")
        report = (folder / "hpccoutf.txt").read_text()
        for result in ("Success=1", "CommWorldProcs=2", "MPIRandomAccess_Errors=0"):
            self.assertIn(result, report.splitlines())
        self.assertIn("PASSED", report)
        self.assertNotIn("FAILED", report)
        self.assert_every_rank_carried(job, 2, 2_000_000)
