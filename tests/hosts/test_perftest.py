"""Debian's perftest between two hosts."""

from hosts.members import ipv4, ipv6, listening_ports, on_host
from stock.harness import Launch, StockTest
from stock.processes import run_pair, unused_port

ITERATIONS = 5
SIZE = 1 << 20


class Perftest(StockTest):
    def check(self, program, address, options):
        port = unused_port()
        words = [program, "-F", "-n", ITERATIONS, "-s", SIZE, "-p", port, *options]
        launches = [
            Launch(
                [*on_host(host), *words, *extra],
                options=["--transport", "auto", "--listen", address(host)],
            )
            for host, extra in ((1, []), (2, [ipv4(1)]))
        ]
        outputs = run_pair(
            *(launch.command for launch in launches), lambda _: port in listening_ports(on_host(1))
        )
        server, client = map(Launch.side, launches, outputs)
        source, sink = (server, client) if "read" in program else (client, server)
        self.assert_carried(source, sink, "tcp", ITERATIONS * SIZE)

    def test_hosts_find_each_other_by_lid_and_by_either_kind_of_gid(self):
        on_host(1)  # before the threads
        by_gid = ["-x", 0]
        cases = [(f"ib_{verb}_bw", ipv4, []) for verb in ("send", "write", "read")]
        cases += [("ib_write_lat", ipv4, by_gid), ("ib_send_bw", ipv6, [*by_gid, "--ipv6"])]
        self.check_each(self.check, cases)
