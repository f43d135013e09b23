"""Another user of the host gets nothing from a process that has made connections and listens."""

import contextlib
import os
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from hosts import wire
from skipping import skip_module

OWNER, OTHER = 65534, 65533
SECONDS = 60


@contextlib.contextmanager
def acting_as(user):
    os.setresgid(user, user, 0)
    os.setresuid(user, user, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)


def listening_names():
    for line in Path("/proc/net/unix").read_text().splitlines()[1:]:
        _, _, _, flags, kind, _, _, *name = line.split()
        if int(flags, 16) & 0x10000 and name[0].startswith("@rdmux/"):
            yield int(kind, 16), "\0" + name[0][1:]


def listening_ports():
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, address, _, state, *_ = line.split()
        if state == "0A":
            yield int(address.split(":")[1], 16)


def setUpModule():
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        skip_module("it takes two users, so run it as root")


class OtherUser(unittest.TestCase):
    def start(self, **settings):
        self.home = Path(tempfile.mkdtemp(dir="/run"))
        self.home.chmod(0o755)
        os.chown(self.home, OWNER, OWNER)
        # It keeps the right to read, because the build may lie in a folder that is closed to it.
        self.owner = self.enterContext(subprocess.Popen(
            ["setpriv", f"--reuid={OWNER}", f"--regid={OWNER}", "--clear-groups",
             "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "rdmux", "run",
             Path(os.environ["TEST_PROGRAMS"]) / "traveller", "verbs", "libfabric", "stay"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1,
            env={**os.environ, "HOME": str(self.home), "FI_PROVIDER": "rdmux", **settings}))
        self.assertEqual(self.owner.stdout.readline(), "staying\n")

    def assert_nobody_is_accepted(self):
        self.owner.stdin.write("\n")
        self.assertEqual(self.owner.stdout.readline(), "nobody\n")

    def test_every_local_socket_hangs_up_without_a_word(self):
        self.start()
        names = list(listening_names())
        self.assertGreaterEqual(len(names), 2)
        self.assertEqual(list(listening_ports()), [])
        for kind, name in names:
            with self.subTest(name), socket.socket(socket.AF_UNIX, kind) as caller:
                caller.settimeout(SECONDS)
                with acting_as(OTHER):
                    caller.connect(name)
                self.assert_nobody_is_accepted()
                self.assertEqual(caller.recvmsg(4096, 4096)[:2], (b"", []))

    def test_tcp_ports_want_a_key_that_only_the_owner_can_read(self):
        self.start(RDMUX_TRANSPORT="tcp")
        key = self.home / ".config/rdmux/default.key"
        self.assertTrue(key.read_bytes())
        ports = list(listening_ports())
        self.assertTrue(ports)
        with acting_as(OTHER):
            self.assertRaises(PermissionError, key.read_bytes)
            for port in ports:
                with wire.dial(port) as caller:
                    caller.sendall(wire.hello() + bytes(wire.PROOF_BYTES))
                    answer = wire.receive(caller, 4096)
                self.assertEqual(answer[wire.HELLO.size:].strip(b"\0"), b"")
        self.assert_nobody_is_accepted()

    def test_no_shared_memory_has_a_name_that_another_user_can_open(self):
        self.start()
        files = [path for path in Path(f"/proc/{self.owner.pid}/fd").iterdir()
                 if "memfd:" in os.readlink(path)]
        self.assertTrue(files)
        self.assertEqual(os.listdir("/dev/shm"), [])
        with acting_as(OTHER):
            for path in files:
                self.assertRaises(PermissionError, path.open, "rb")
