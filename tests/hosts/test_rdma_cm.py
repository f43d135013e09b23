"""rdma_cm between two hosts, and on a host's own interface, which libfabric's verbs insists on."""

from hosts.members import ipv4, ipv6, listening_ports, on_host
from stock.harness import MESSAGE_PATH, RPING, Launch, StockTest
from stock.processes import ProgramFailed, listens_on_rdma_cm, run_pair, unused_port

COUNT = 10
SIZE = 32768
PROVIDERS = {"msg": "verbs", "rdm": "verbs;ofi_rxm"}


def run_on(hosts, sides, ready, listen):
    """Runs a server and its client. `listen` gives a host's address, or is None for no --listen."""
    launches = [
        Launch(
            [*on_host(host), *words],
            options=["--transport", "auto", "--listen", listen(host)] if listen else [],
        )
        for host, words in zip(hosts, sides)
    ]
    outputs = run_pair(*(launch.command for launch in launches), ready)
    return map(Launch.side, launches, outputs)


class RdmaCm(StockTest):
    def assert_exchanged(self, server, client, path):
        self.assert_carried(client, server, path, COUNT * SIZE)
        self.assert_carried(server, client, path, COUNT * SIZE)

    def check_rping(self, address):
        port = unused_port()
        words = [*RPING, "-a", address(1), "-p", port, "-C", COUNT, "-S", SIZE, "-V"]
        sides = [*words, "-s"], [*words, "-c"]
        self.assert_exchanged(*run_on((1, 2), sides, listens_on_rdma_cm(port), address), "tcp")

    def check_fi_pingpong(self, endpoint, client_host):
        port = unused_port()
        words = ["fi_pingpong", "-p", PROVIDERS[endpoint], "-e", endpoint]
        words += ["-c", "-I", COUNT, "-S", SIZE]
        sides = [*words, "-B", port], [*words, "-P", port, ipv4(1)]
        apart = client_host != 1
        server, client = run_on(
            (1, client_host),
            sides,
            lambda _: port in listening_ports(on_host(1)),
            ipv4 if apart else None,
        )
        self.assertRegex(client.output, rf"(?m)^{SIZE // 1024}k +{COUNT} +={COUNT} ", client)
        self.assert_exchanged(server, client, "tcp" if apart else MESSAGE_PATH)


class OneHost(RdmaCm):
    def test_libfabrics_verbs_provider_needs_no_listen(self):
        on_host(1)  # before the threads
        self.check_each(self.check_fi_pingpong, [(endpoint, 1) for endpoint in PROVIDERS])


class TwoHosts(RdmaCm):
    def test_rping_reaches_another_host_by_either_kind_of_address(self):
        on_host(1)
        self.check_each(self.check_rping, [(ipv4,), (ipv6,)])

    def test_libfabrics_verbs_provider_offers_an_address_that_another_host_can_reach(self):
        on_host(1)
        self.check_each(self.check_fi_pingpong, [(endpoint, 2) for endpoint in PROVIDERS])

    def test_a_host_with_another_key_is_unreachable(self):
        port = unused_port()
        words = [*RPING, "-a", ipv4(1), "-p", port]
        sides = [*words, "-s"], ["env", "RDMUX_KEY=/run/home/another-key", *words, "-c"]
        with self.assertRaisesRegex(ProgramFailed, "(?s)same --key.*EVENT_UNREACHABLE, error -110"):
            run_on((1, 2), sides, listens_on_rdma_cm(port), ipv4)
