"""--trace: tshark finds in a trace what trace_traffic.c posted."""

import json
import os
import signal
import unittest
from pathlib import Path
from types import SimpleNamespace

from cli.command import rdmux
from debug.trace_reader import INBOUND, OUTBOUND, decode, folder
from stock.processes import Command, started, wait_until

TRAFFIC = Path(os.environ["TEST_PROGRAMS"]) / "trace_traffic"
FIRST_PSN = 0xFFFFFE
MTU = 1024
PAYLOAD_KEPT = 128
BARE = 14 + 20 + 8 + 12 + 4  # a frame with no extended header and no payload
ACK, NAK_ACCESS, NAK_NOT_READY = 0x1F, 0x62, 0x20
IMMEDIATE = "01020304"


def facts_in(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def psn(count):
    return (FIRST_PSN + count) & 0xFFFFFF


def payload(offset, length):
    return bytes((offset + i) % 251 for i in range(length)).hex()


def reliable_packets(scene):
    """What each packet of that scene must hold, at either end."""
    target = {"address": scene.address, "rkey": scene.rkey}

    def request(opcode, count, **fields):
        return {"opcode": opcode, "psn": psn(count), "qp": scene.b, **fields}

    def answer(opcode, count, syndrome=ACK, **fields):
        return {"opcode": opcode, "psn": psn(count), "qp": scene.a, "syndrome": syndrome, **fields}

    kept = [*range(1, 32), *range(992, 1023)]
    return [
        request(0x14, 0, operand=5, **target),
        answer(0x12, 0, old=0),
        request(0x13, 1, operand=6, compare=5, **target),
        answer(0x12, 1, old=5),
        request(0x04, 2, frame_length=BARE + 16),
        answer(0x11, 2),
        request(0x00, 3, solicited=0, frame_length=BARE + MTU, data=payload(0, PAYLOAD_KEPT)),
        request(0x01, 4, immediate=None, data=payload(MTU, PAYLOAD_KEPT)),
        request(0x03, 5, solicited=1, immediate=IMMEDIATE, padding=3, frame_length=BARE + 8),
        answer(0x11, 5),
        request(0x0B, 6, immediate=IMMEDIATE, length=61, data=payload(0, 61) + "00" * 3, **target),
        answer(0x11, 6),
        request(0x06, 7, length=3000, **target),
        request(0x07, 8, address=None),
        request(0x08, 9, frame_length=BARE + 952, data=payload(2 * MTU, PAYLOAD_KEPT)),
        answer(0x11, 9),
        request(0x0C, 10, length=3000, **target),
        answer(0x0D, 10, data=payload(0, PAYLOAD_KEPT)),
        answer(0x0E, 11, None, data=payload(MTU, PAYLOAD_KEPT)),
        answer(0x0F, 12),
        request(0x0C, 13, length=100),
        answer(0x10, 13, data=payload(0, 100)),
        request(0x06, 14, length=2**20),
        *[request(0x07, 14 + i, data=payload(i * MTU, PAYLOAD_KEPT)) for i in kept],
        request(0x08, 14 + 1023),
        answer(0x11, 14 + 1023),
        request(0x0A, 14 + 1024, rkey=scene.rkey + 1),
        answer(0x11, 14 + 1024, NAK_ACCESS),
    ]


class Trace(unittest.TestCase):
    def play(self, name, *options):
        result = rdmux("run", *options, TRAFFIC, name)
        self.assertEqual(result.returncode, 0, result.stderr)
        return [SimpleNamespace(**facts) for facts in facts_in(result.stdout)]

    def assert_packets(self, packets, expected):
        self.assertEqual([p.opcode for p in packets], [fields["opcode"] for fields in expected])
        for packet, fields in zip(packets, expected):
            self.assertTrue(packet.udp_payload[:-8].endswith(fields.get("data", "")), packet)
            for name in fields.keys() - {"data"}:
                self.assertEqual(getattr(packet, name), fields[name], (name, packet))

    def test_the_requester_records_every_operation_on_the_direct_path_too(self):
        place = folder()
        options = ["--direct", "cma", "--trace", place / "%p-%%p", "--stats", place / "stats"]
        (scene,) = self.play("reliable", *options)
        packets = decode(place / f"{scene.pids[0]}-%p")
        self.assert_packets(packets, reliable_packets(scene))
        for packet in packets:
            self.assertEqual(packet.direction, OUTBOUND if packet.qp == scene.b else INBOUND)
            self.assertEqual(packet.ip_checksum, 1)
        comments = [packet.comment for packet in packets if packet.comment]
        self.assertEqual(comments[0], "960 packets before this are left out")
        self.assertIn(f"no region with remote access and key {scene.rkey + 1:#x}", comments[1])
        for line in facts_in((place / "stats").read_text()):
            if line["pid"] == scene.pids[0]:
                self.assertGreater(line["paths"]["cma"]["bytes_sent"], 2**20)
        self.assertTrue((place / f"{scene.pids[1]}-%p").exists())

    def test_the_responder_records_the_same(self):
        for options in (["--direct", "none"], ["--transport", "tcp"]):
            place = folder()
            (scene,) = self.play("reliable", "--trace", place / "%p", *options)
            packets = decode(place / str(scene.pids[1]))
            self.assert_packets(packets, reliable_packets(scene))
            self.assertEqual(packets[0].direction, INBOUND)

    def test_processes_share_a_file_with_retries_and_unreliable_traffic(self):
        path = folder() / "shared.pcapng"
        rc, ud, uc = self.play("un", "--trace", path)
        packets = decode(path)
        deth = {"qp": ud.b, "qkey": 0x11223344, "source_qp": ud.a}
        requests = [
            *[{"opcode": 0x04, "qp": rc.b, "psn": psn(0)}] * 2,
            {"opcode": 0x64, "psn": psn(0), "data": payload(0, 64), **deth},
            {"opcode": 0x65, "immediate": IMMEDIATE, "frame_length": BARE + 12 + 4096, **deth},
            {"opcode": 0x24, "qp": uc.b, "psn": psn(0)},
            {"opcode": 0x26, "psn": psn(1), "length": 1025, "rkey": uc.rkey},
            {"opcode": 0x29, "psn": psn(2), "immediate": IMMEDIATE},
        ]
        refusals = [{"opcode": 0x11, "qp": rc.a, "syndrome": NAK_NOT_READY | 7}] * 2
        for direction in (INBOUND, OUTBOUND):
            side = [packet for packet in packets if packet.direction == direction]
            self.assert_packets([p for p in side if p.opcode != 0x11], requests)
            self.assert_packets([p for p in side if p.opcode == 0x11], refusals)

    def test_a_dropped_datagram_is_in_the_senders_trace_alone(self):
        path = folder() / "trace"
        words = ["rdmux", "run", "--trace", path, "--fault", "drop", TRAFFIC, "unconnected"]
        self.kill_when(words, lambda: path.exists() and path.stat().st_size > 512)
        (packet,) = decode(path)
        self.assertEqual(packet.direction, OUTBOUND)
        self.assertEqual(packet.comment, "lost by an injected fault")

    def kill_when(self, words, condition):
        with started(Command(list(map(str, words)))) as process:
            wait_until(lambda: facts_in(process.output) and condition(), process)
            os.killpg(facts_in(process.output)[0]["pids"][0], signal.SIGKILL)
            process.popen.wait()

    def test_a_trace_is_whole_after_sigkill_and_can_be_added_to(self):
        path = folder() / "trace"
        words = ["rdmux", "run", "--trace", path, TRAFFIC, "endless"]
        self.kill_when(words, lambda: path.stat().st_size > 20000)
        self.assertEqual(path.stat().st_size % 512, 0)
        # The rest is more of the same, and slow to decode.
        os.truncate(path, 20 * 512)
        self.play("unready", "--trace", path)
        self.assertEqual(len(decode(path)), 19 + 8)

    def test_a_file_that_cannot_take_a_trace_is_left_alone(self):
        notes = folder() / "notes"
        notes.write_text("precious")
        for path, cause in (
            (notes, "something other than a trace"),
            (notes.parent / "missing/trace", "No such file"),
            ("/dev/null", "not a regular file"),
        ):
            result = rdmux("run", "--trace", path, TRAFFIC, "unready")
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stderr, f"cannot start: --trace {path}: .*{cause}")
        self.assertEqual(notes.read_text(), "precious")
