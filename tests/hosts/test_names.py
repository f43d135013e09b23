"""Listening names, on one host and between hosts."""

import os
import signal
import socket
import tempfile

from hosts import wire
from hosts.members import MemberTest, ipv4, ipv6, on_host
from stock.processes import Command, started

HERE = "127.0.0.1"


class OneHost(MemberTest):
    def test_a_name_leads_to_its_holder_from_anywhere_on_the_host(self):
        holder, other = self.start(), self.start()
        self.assertEqual(holder.ask("bind", 0, 80, 80), "80")
        for host in (HERE, "::1", "0.0.0.0"):
            self.assertEqual(other.ask("find", host, 0, 80), holder.address)
        self.assertEqual(holder.ask("find", HERE, 0, 80), holder.address)

    def test_a_name_has_one_holder_in_its_space_and_fabric(self):
        holder, other, stranger = self.start(), self.start(), self.start(fabric="other")
        holder.ask("bind", 0, 80, 80)
        self.assertEqual(other.ask("bind", 0, 80, 80), "EADDRINUSE")
        self.assertEqual(other.ask("find", HERE, 1, 80), "ECONNREFUSED")
        self.assertEqual(other.ask("bind", 1, 80, 80), "80")
        self.assertEqual(stranger.ask("find", HERE, 0, 80), "ECONNREFUSED")
        self.assertEqual(stranger.ask("bind", 0, 80, 80), "80")

    def test_a_range_gives_each_of_its_ports_once(self):
        member = self.start()
        ports = {int(member.ask("bind", 0, 65526, 65535)) for _ in range(10)}
        self.assertEqual(ports, set(range(65526, 65536)))
        self.assertEqual(member.ask("bind", 0, 65526, 65535), "EADDRINUSE")

    def test_a_name_is_free_once_given_up(self):
        holder = self.start(listen="lo")
        for _ in range(2 * wire.NAME_PROBES):
            self.assertEqual(holder.ask("bind", 0, 80, 80), "80")
            holder.ask("unbind")
        self.assertEqual(holder.ask("find", HERE, 0, 80), "ECONNREFUSED")

    def test_a_name_dies_with_its_holder_though_a_child_lives_on(self):
        holder, other = self.start(), self.start()
        holder.ask("bind", 0, 80, 80)
        self.addCleanup(os.kill, int(holder.ask("fork")), signal.SIGKILL)
        self.assertEqual(other.ask("find", HERE, 0, 80), holder.address)
        holder.kill()
        self.assertEqual(other.ask("bind", 0, 80, 80), "80")

    def test_a_stopped_holder_is_waited_for_as_long_as_the_caller_likes(self):
        holder, other = self.start(), self.start()
        holder.ask("bind", 0, 80, 80)
        holder.process.send_signal(signal.SIGSTOP)
        os.waitpid(holder.process.pid, os.WUNTRACED)
        self.assertEqual(other.ask("glance", HERE, 0, 80), "ETIMEDOUT")
        other.tell("find", HERE, 0, 80)
        holder.process.send_signal(signal.SIGCONT)
        self.assertEqual(other.answer(), holder.address)

    def test_a_name_whose_tcp_ports_are_all_taken_is_refused_and_not_kept(self):
        member = self.start(listen="lo")
        for probe in range(wire.NAME_PROBES):
            taken = self.enterContext(socket.create_server((HERE, wire.name_port(0, 80, probe))))
        self.assertEqual(member.ask("bind", 0, 80, 80), "EADDRINUSE")
        self.assertIn("TCP ports", member.errors)
        taken.close()
        self.assertEqual(member.ask("bind", 0, 80, 80), "80")


class BetweenHosts(MemberTest):
    def test_each_host_has_names_of_its_own(self):
        for address in (ipv4, ipv6):
            members = {host: self.start(host, listen=address(host)) for host in (1, 2, 3)}
            for host in (1, 2):
                self.assertEqual(members[host].ask("bind", 2, 80, 80), "80")
            for asker in members.values():
                found = [asker.ask("find", address(host), 2, 80) for host in members]
                self.assertEqual(found, [members[1].address, members[2].address, "ECONNREFUSED"])
                self.assertEqual(asker.errors, "")
            self.doCleanups()

    def test_names_that_hash_alike_are_told_apart(self):
        rival = next(p for p in range(81, 65536) if wire.name_port(0, p) == wire.name_port(0, 80))
        holders = {80: self.start(1), rival: self.start(1)}
        asker = self.start(2)
        for port, holder in holders.items():
            holder.ask("bind", 0, port, port)
        for port, holder in holders.items():
            self.assertEqual(asker.ask("find", ipv4(1), 0, port), holder.address)
        holders[80].kill()
        self.assertEqual(asker.ask("find", ipv4(1), 0, rival), holders[rival].address)

    def test_a_mute_program_on_a_names_port_is_passed_over(self):
        script = (
            "import signal, socket\n"
            f"server = socket.create_server(('{ipv4(1)}', {wire.name_port(0, 80)}))\n"
            "print('listening', flush=True)\n"
            "signal.pause()"
        )
        mute = self.enterContext(started(Command([*on_host(1), "python3", "-c", script])))
        self.wait_until(lambda: "listening" in mute.output)
        holder = self.start(1)
        holder.ask("bind", 0, 80, 80)
        self.assertEqual(self.start(2).ask("find", ipv4(1), 0, 80), holder.address)

    def test_another_key_is_explained_on_both_ends(self):
        holder, asker = self.start(1), self.start(2, key=f"{tempfile.mkdtemp()}/key")
        holder.ask("bind", 0, 80, 80)
        self.assertEqual(asker.ask("find", ipv4(1), 0, 80), "EACCES")
        for member in (holder, asker):
            self.assert_explains(member, "different key")

    def test_a_host_that_cannot_be_called_is_unreachable(self):
        self.assertEqual(self.start(1).ask("find", "10.78.0.1", 0, 80), "EHOSTUNREACH")
        alone = self.start()
        self.assertEqual(alone.ask("find", ipv4(1), 0, 80), "EHOSTUNREACH")
        self.assertIn("--listen", alone.errors)
