"""Programs that connect through rdma_cm."""

import itertools
import re

from stock.harness import COPY_PATH, MESSAGE_PATH, PAGE, RPING, StockTest, pair
from stock.processes import holds_name, listens_on, listens_on_rdma_cm, unused_port

HOST = "127.0.0.1"
UDADDY_PORT = 7174
COUNT = 10
SIZE = 1000
BLOCK = 16 * PAGE


def cm_pair(server_words, client_words):
    """Both sides take -p PORT."""
    port = unused_port()
    return pair([*server_words, "-p", port], [*client_words, "-p", port], listens_on_rdma_cm(port))


def excuse_clean_up(*sides):
    """These programs free objects that are still in use, and ignore that any adapter refuses."""
    for side in sides:
        side.output = re.sub(r"(?m)^rdmux: ibv_de\w+: it is still in use.*$", "", side.output)


class Programs(StockTest):
    def assert_exchanged(self, server, client, amount):
        self.assert_carried(client, server, MESSAGE_PATH, amount)
        self.assert_carried(server, client, MESSAGE_PATH, amount)

    def check_rping(self, host, *options):
        words = [*RPING, "-a", host, "-C", COUNT, "-S", SIZE, "-V", *options]
        server, client = cm_pair([*words, "-s"], [*words, "-c", "-v"])
        self.assertEqual(client.output.count("ping data: "), COUNT, client)
        self.assert_carried(client, server, None, COUNT * SIZE)
        self.assert_carried(server, client, None, COUNT * SIZE)

    def check_many_connections(self, program, *options):
        words = [program, "-c", 8, "-C", COUNT, "-S", SIZE, *options]
        if program == "udaddy":  # its -p is a port space
            server, client = pair(words, [*words, "-s", HOST], listens_on_rdma_cm(UDADDY_PORT))
        else:
            server, client = cm_pair(words, [*words, "-s", HOST])
        for side in (server, client):
            self.assertIn("return status 0", side.output, side)
        self.assert_exchanged(server, client, 8 * COUNT * SIZE)

    def check_mckey(self):
        words = ["mckey", "-m", "239.1.2.3", "-b", HOST, "-c", 2, "-C", COUNT, "-S", SIZE]
        receiver, sender = pair(words, [*words, "-s"], holds_name("@[0-9a-f]+"))
        for side in (receiver, sender):
            self.assertIn("data transfers complete", side.output, side)
        self.assert_carried(sender, receiver, MESSAGE_PATH, 2 * COUNT * SIZE)

    def check_synchronous_example(self):
        server, client = cm_pair(["rdma_server"], ["rdma_client", "-s", HOST])
        for side in (server, client):
            self.assertIn(": end 0", side.output, side)
        self.assert_exchanged(server, client, 16)

    def check_perftest(self, verb, kind, *options):
        size = SIZE if "UD" in options else BLOCK
        words = [f"ib_{verb}_{kind}", "-R", "-F", "-n", COUNT, "-s", size, *options]
        server, client = cm_pair(words, [*words, HOST])
        self.assertRegex(client.output, rf"(?m)^ {size} +\d+ ", client)
        source, sink = (server, client) if verb == "read" else (client, server)
        path = MESSAGE_PATH if verb == "send" else COPY_PATH
        self.assert_carried(source, sink, path, COUNT * size)

    def check_qperf(self, test, path):
        port = unused_port()
        words = ["qperf", "--listen_port", port]
        options = ["-cm1", "--time", 1, "--timeout", 60, "--msg_size", BLOCK]
        server, client = pair(words, [*words, HOST, *options, test, "quit"], listens_on(port))
        excuse_clean_up(server, client)
        self.assertRegex(client.output, rf"{test}:\n +(bw|latency) += +[\d.]+ ", client)
        source, sink = (server, client) if "read" in test else (client, server)
        self.assert_carried(source, sink, path, BLOCK)

    def check_fio(self, verb):
        port = unused_port()
        words = ["fio", "--name=job", "--thread", "--ioengine=rdma", f"--port={port}"]
        words += [f"--bs={BLOCK}", f"--size={COUNT * BLOCK}"]
        server, client = pair(
            [*words, "--rw=read", f"--iodepth={64 if verb == 'send' else 16}"],
            [*words, "--rw=write", f"--hostname={HOST}", f"--verb={verb}"],
            listens_on_rdma_cm(port),
        )
        excuse_clean_up(server, client)
        self.assertIn("err= 0", client.output, client)
        source, sink = (server, client) if verb == "read" else (client, server)
        path = MESSAGE_PATH if verb == "send" else None
        self.assert_carried(source, sink, path, COUNT * BLOCK)

    def test_their_bytes_cross_rdmux(self):
        """One list, with those that sleep for seconds first, so that all of them overlap."""
        cases = [("mckey",)]
        cases += [("fio", verb) for verb in ("write", "read", "send")]
        cases += itertools.product(["perftest"], ("send", "write", "read"), ("bw", "lat"))
        cases += [("perftest", "send", "bw", "-c", "UD"), ("perftest", "write", "bw", "-q", 4)]
        cases += [("qperf", "rc_lat", MESSAGE_PATH), ("qperf", "rc_rdma_read_bw", COPY_PATH)]
        cases += [("rping", HOST), ("rping", "::1"), ("rping", HOST, "-q")]
        cases += [("many_connections", "ucmatose"), ("many_connections", "ucmatose", "-m")]
        cases += [("many_connections", "udaddy"), ("synchronous_example",)]
        self.check_each(lambda name, *rest: getattr(self, f"check_{name}")(*rest), cases)
