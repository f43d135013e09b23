"""XRC in perftest and rdma-core's example. Both make their domain of /tmp/xrc_domain."""

import itertools

from stock import test_perftest
from stock.harness import ATOMIC_PATH, MESSAGE_PATH, port_pair
from stock.test_perftest import COPIES, ITERATIONS, SIZE

EXCHANGES = 40


class Xrc(test_perftest.Perftest):
    def check_copies(self, verb, kind):
        server, client, sizes = self.perftest(verb, kind, ["-c", "XRC", "-s", SIZE])
        self.assertEqual(sizes, [SIZE], client)
        self.assert_moved(verb, client, server, ITERATIONS * SIZE)

    def test_perftest_takes_the_intended_path(self):
        self.check_each(self.check_copies, itertools.product(COPIES, ("bw", "lat")))

    def test_atomics_do_too(self):
        server, client, sizes = self.perftest("atomic", "bw", ["-c", "XRC"])
        self.assertEqual(sizes, [8], client)
        self.assert_initiated(client, ATOMIC_PATH, ITERATIONS)

    def check_pingpong(self, *options):
        server, client = port_pair(["ibv_xsrq_pingpong", "-n", EXCHANGES, "-s", SIZE, *options])
        self.assertIn("success", client.output)
        self.assert_carried(client, server, MESSAGE_PATH, EXCHANGES * SIZE)
        self.assert_carried(server, client, MESSAGE_PATH, EXCHANGES * SIZE)

    def test_pingpong_works_polling_sleeping_and_with_paging_on_demand(self):
        self.check_each(self.check_pingpong, [(), ("-e",), ("-o",)])
