"""rdma-core's example programs."""

import itertools

from stock.harness import MESSAGE_PATH, StockTest, alone, port_pair

EXCHANGES = 40
SIZES = {"rc": 8192, "uc": 8192, "ud": 1024, "srq": 8192}


class Devices(StockTest):
    def test_one_device_is_listed(self):
        self.assertRegex(alone(["ibv_devices"]).output, r"-\n +rdmux\w*\s+(?!0{16})\w{16}\n\Z")

    def test_port_is_active_infiniband_with_a_lid_and_a_gid(self):
        output = alone(["ibv_devinfo", "-v"]).output
        for line in (
            r"hca_id:\s+rdmux",
            r"state:\s+PORT_ACTIVE",
            r"link_layer:\s+InfiniBand",
            r"port_lid:\s+[1-9]",
            r"GID\[ *0\]:",
        ):
            self.assertRegex(output, line)


class Pingpong(StockTest):
    def check_pingpong(self, kind, options):
        size = SIZES[kind]
        server, client = port_pair(
            [f"ibv_{kind}_pingpong", "-c", "-n", EXCHANGES, "-s", size, *options]
        )
        # The programs print this and still exit with 0.
        self.assertNotIn("invalid data", server.output)
        self.assertIn(f"{EXCHANGES} iters in", client.output)
        self.assert_carried(client, server, MESSAGE_PATH, EXCHANGES * size)
        self.assert_carried(server, client, MESSAGE_PATH, EXCHANGES * size)

    def test_checked_data_arrives_when_polling_and_when_sleeping(self):
        self.check_each(self.check_pingpong, itertools.product(SIZES, ([], ["-e"])))

    def test_peer_is_found_by_gid(self):
        self.check_each(self.check_pingpong, [("rc", ["-g", "0"]), ("ud", ["-g", "0"])])
