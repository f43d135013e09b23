"""examples/dc, on one host and between two."""

import os
import re
import socket
from pathlib import Path

from hosts.members import ipv4, ipv6, listening_ports, on_host
from stock.harness import MESSAGE_PATH, Launch, StockTest
from stock.processes import (
    listens_on,
    run_alone,
    run_pair,
    started,
    unused_port,
    wait_for_success,
    wait_until,
)

EXAMPLES = Path(os.environ["TEST_PROGRAMS"]).parents[1] / "examples/dc"
COUNT, SIZE = 300, 4096


def words_of(program, port, *more):
    return [EXAMPLES / program, "-p", port, "-n", COUNT, "-s", SIZE, *more]


class Examples(StockTest):
    def check(self, target, initiator, ready, path):
        launches = (target, initiator)
        outputs = run_pair(target.command, initiator.command, ready)
        sink, source = map(Launch.side, launches, outputs)
        sent, received = (re.search(r"checksum (\w+)", output)[1] for output in outputs)
        self.assertEqual(sent, received)
        self.assert_carried(source, sink, path, COUNT * SIZE)


class OneHost(Examples):
    def test_target_gets_the_bytes_that_were_sent(self):
        port = unused_port()
        target = Launch(words_of("dc_target", port))
        initiator = Launch(words_of("dc_initiator", port, "127.0.0.1"))
        self.check(target, initiator, listens_on(port), MESSAGE_PATH)

    def test_target_outlives_a_wrong_key_and_a_broken_handshake(self):
        port = unused_port()
        wrong = Launch(words_of("dc_initiator", port, "-k", 1, "127.0.0.1"))
        with started(Launch(words_of("dc_target", port, "-k", 2)).command) as target:
            wait_until(lambda: listens_on(port)(target), target)
            with started(wrong.command) as initiator:
                self.assertEqual(initiator.popen.wait(), 1)
                self.assertIn("remote access error", initiator.output)
            wait_until(lambda: "DCT key violation (1 so far)" in target.output, target)
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(b"too short")
            run_alone(Launch(words_of("dc_initiator", port, "127.0.0.1")).command)
            wait_for_success(target)


class TwoHosts(Examples):
    def check_hosts(self, address, *addressing):
        port = unused_port()
        target, initiator = (
            Launch(
                [*on_host(host), *words], options=["--transport", "auto", "--listen", address(host)]
            )
            for host, words in (
                (1, words_of("dc_target", port)),
                (2, words_of("dc_initiator", port, *addressing, ipv4(1))),
            )
        )
        self.check(target, initiator, lambda _: port in listening_ports(on_host(1)), "tcp")

    def test_target_is_found_by_lid(self):
        self.check_hosts(ipv4)

    def test_target_is_found_by_gid(self):
        self.check_hosts(ipv6, "-r", ipv6(1))
