"""Debian's fi_pingpong, checking its data, on each type of endpoint."""

from stock.harness import StockTest, pair
from stock.processes import listens_on, unused_port

ITERATIONS = 5
SMALL, DATAGRAM, LARGE = 8, 16 << 10, 1 << 20


class PingPong(StockTest):
    front_end = "libfabric"

    def check(self, endpoint, mode, size, launcher=()):
        port = unused_port()
        words = [*launcher, "fi_pingpong", "-p", "rdmux", "-c", "-e", endpoint, "-m", mode]
        words += ["-S", size, "-I", ITERATIONS]
        server, client = pair(
            [*words, "-B", port], [*words, "-P", port, "127.0.0.1"], listens_on(port)
        )
        self.assertRegex(client.output, rf"(?m)^\w+ +{ITERATIONS} +={ITERATIONS} ")
        for source, sink in ((client, server), (server, client)):
            self.assert_carried(source, sink, None, ITERATIONS * size)

    def test_data_is_intact_on_every_type_of_endpoint(self):
        cases = [("rdm", "tagged", SMALL), ("rdm", "msg", LARGE), ("msg", "msg", SMALL)]
        cases += [("msg", "tagged", LARGE), ("dgram", "msg", DATAGRAM)]
        self.check_each(self.check, cases)

    def test_provider_path_is_enough(self):
        self.check("rdm", "tagged", LARGE, ["env", "-u", "LD_PRELOAD", "-u", "LD_LIBRARY_PATH"])
