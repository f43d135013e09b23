"""qperf's RC, UC and UD tests. Each runs for a second, so the amounts vary."""

from stock.harness import COPY_PATH, MESSAGE_PATH, PAGE, StockTest, pair
from stock.processes import listens_on, unused_port

SIZE = 4 * PAGE
DATAGRAM_SIZE = 1024


class Qperf(StockTest):
    concurrent_cases = 4
    known_mistakes = (
        # It frees its PD before its MR, and ignores the EBUSY.
        "ibv_dealloc_pd: it is still in use",
        # After a test each side destroys its QP, while the other may still have requests posted.
        'QP .* "transport retry counter exceeded": the peer.* (destroyed|has exited)',
    )

    def qperf(self, test, *options):
        """The server serves each test from a child that it forks, until it is told to quit."""
        port = unused_port()
        words = ["qperf", "--listen_port", port]
        client_words = [*words, "127.0.0.1", "--time", 1, "--timeout", 60, *options, test, "quit"]
        server, client = pair(words, client_words, listens_on(port))
        result = rf"{test}:\n +(bw|send_bw|latency|msg_rate) += +[\d.]+ "
        self.assertRegex(client.output, result, client)
        return server, client

    def check_transfer(self, test, path):
        size = DATAGRAM_SIZE if test.startswith("ud") else SIZE
        server, client = self.qperf(test, "--msg_size", size)
        source, sink = (server, client) if "read" in test else (client, server)
        # The end of a write with immediate data goes with that data, as a message.
        self.assert_carried(source, sink, path, size // 2)

    def check_atomic(self, test):
        _, client = self.qperf(test)
        # The server registers just one word, so there is no whole page to share.
        self.assert_initiated(client, MESSAGE_PATH, 1)

    def test_sends_take_the_message_path(self):
        modes, kinds = ("rc", "uc", "ud"), ("bw", "bi_bw", "lat")
        cases = [(f"{mode}_{kind}", MESSAGE_PATH) for mode in modes for kind in kinds]
        self.check_each(self.check_transfer, cases)

    def test_reads_and_writes_take_the_intended_path(self):
        tests = ["rc_rdma_read_bw", "rc_rdma_read_lat"]
        for mode in ("rc", "uc"):
            tests += [f"{mode}_rdma_write_{kind}" for kind in ("bw", "lat", "poll_lat")]
        self.check_each(self.check_transfer, [(test, COPY_PATH) for test in tests])

    def test_atomics_are_verified_and_take_the_message_path(self):
        tests = ["rc_compare_swap_mr", "rc_fetch_add_mr", "ver_rc_compare_swap", "ver_rc_fetch_add"]
        self.check_each(self.check_atomic, [(test,) for test in tests])
