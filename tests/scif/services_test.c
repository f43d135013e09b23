/*
 * The exchanges of SCIF's real users. The test is the host, and starts itself again as a card.
 * All run with --low-ports, as these services ran as root.
 */
#include <spawn.h>
#include <stdio.h>

#include "scif/fixture.h"

#define RANKS 4
#define COOKIE 8

static scif_epd_t listen_on(uint16_t port, int backlog)
{
	scif_epd_t listener = scif_open();

	require(scif_bind(listener, port) == port && !scif_listen(listener, backlog));
	return listener;
}

/* Calls again on the same endpoint while it is refused. Returns the local port. */
static int call_patiently(scif_epd_t epd, uint16_t node, uint16_t port)
{
	struct scif_portID address = { node, port };
	int local;

	while ((local = scif_connect(epd, &address)) < 0) {
		require(errno == ECONNREFUSED);
		usleep(2000);
	}
	return local;
}

static scif_epd_t connect_to(uint16_t node, uint16_t port)
{
	scif_epd_t epd = scif_open();

	call_patiently(epd, node, port);
	return epd;
}

static pid_t card_new(const char *role, unsigned node, unsigned argument)
{
	char node_text[8], argument_text[8];
	char *self = realpath("/proc/self/exe", NULL);
	const char *words[] = {
		"rdmux", "run", "--node", node_text, self, role, argument_text, NULL
	};
	pid_t card;

	snprintf(node_text, sizeof(node_text), "%u", node);
	snprintf(argument_text, sizeof(argument_text), "%u", argument);
	require(!posix_spawnp(&card, words[0], NULL, NULL, (char **)words, environ));
	free(self);
	return card;
}

static uint16_t own_node(void)
{
	uint16_t self;

	require(scif_get_nodeIDs(NULL, 0, &self) == RANKS);
	return self;
}

static void client_card(unsigned port)
{
	scif_epd_t epd = scif_open();

	require(scif_bind(epd, port) == (int)port);
	require(call_patiently(epd, 0, port) == (int)port);
	send_word(epd, own_node());
}

static void a_card_retries_from_the_same_port_number_as_its_host(void **state)
{
	scif_epd_t listener = scif_open(), epd;
	struct scif_portID peer;

	assert_int_equal(scif_bind(listener, 2050), 2050);

	pid_t card = card_new("client", 1, 2050);

	usleep(100000);
	assert_int_equal(scif_listen(listener, 1), 0);
	assert_int_equal(scif_accept(listener, &peer, &epd, SCIF_ACCEPT_SYNC), 0);
	expect_success(card);
	assert_int_equal(peer.node, 1);
	assert_int_equal(peer.port, 2050);
	assert_int_equal(receive_word(epd), 1);
	scif_close(epd);
	scif_close(listener);
}

/* As MPICH: each rank publishes an automatic port, calls the lower ranks and accepts the higher. */
static void rank_card(unsigned root_port)
{
	struct scif_portID self, peer;
	scif_epd_t listener = listener_new(RANKS, &self), root = connect_to(0, root_port), epd;

	send_word(root, self.port);
	for (unsigned rank = 1; rank < self.node; rank++)
		send_word(connect_to(rank, receive_word(root)), self.node);
	for (unsigned rank = self.node + 1; rank < RANKS; rank++) {
		require(!scif_accept(listener, &peer, &epd, SCIF_ACCEPT_SYNC));
		require(peer.node > self.node && receive_word(epd) == peer.node);
	}
}

static void ranks_connect_through_automatic_ports(void **state)
{
	struct scif_portID self, peer;
	scif_epd_t listener = listener_new(RANKS, &self), epds[RANKS] = { 0 }, epd;
	uint64_t ports[RANKS] = { 0 };
	pid_t cards[RANKS];

	for (unsigned rank = 1; rank < RANKS; rank++)
		cards[rank] = card_new("rank", rank, self.port);
	for (unsigned rank = 1; rank < RANKS; rank++) {
		assert_int_equal(scif_accept(listener, &peer, &epd, SCIF_ACCEPT_SYNC), 0);
		epds[peer.node] = epd;
		ports[peer.node] = receive_word(epd);
		assert_int_equal(ports[peer.node], SCIF_PORT_RSVD);
	}
	for (unsigned rank = 1; rank < RANKS; rank++)
		for (unsigned lower = 1; lower < rank; lower++)
			send_word(epds[rank], ports[lower]);
	for (unsigned rank = 1; rank < RANKS; rank++) {
		expect_success(cards[rank]);
		scif_close(epds[rank]);
	}
	scif_close(listener);
}

static _Atomic bool exiting;

/* As Open MPI's, which stops on anything but SCIF_POLLIN. Returns the calls that it took. */
static int listener_thread(scif_epd_t listener)
{
	struct scif_pollepd entry = { .epd = listener, .events = SCIF_POLLIN };
	int calls = 0;

	for (bool last = false; !last; calls++) {
		if (scif_poll(&entry, 1, -1) != 1 || entry.revents != SCIF_POLLIN)
			return -1;
		last = exiting;
		scif_close(accept_one(listener));
	}
	return calls;
}

static void a_listener_thread_is_woken_by_a_call_to_its_own_port(void **state)
{
	struct scif_portID self;
	scif_epd_t listener = listener_new(64, &self);
	struct background background;

	background_start(&background, listener_thread, listener);
	for (int i = 0; i < 3; i++) {
		exiting = i == 2;
		scif_close(connect_to(self.node, self.port));
	}
	assert_int_equal(background_finish(&background), 3);
	scif_close(listener);
}

/* The card's MPSS daemon: the handshake over two connections, and then one user's credentials. */
static void daemon_card(unsigned unused)
{
	scif_epd_t listener = listen_on(MPSSD_MONSEND, 16), out = scif_open(), in;
	uint16_t out_port = call_patiently(out, 0, MPSSD_MONRECV), host_port;
	struct scif_portID host;
	char name[16] = "", cookie[COOKIE];
	int length;

	require(!scif_accept(listener, &host, &in, SCIF_ACCEPT_SYNC));
	require(scif_send(in, &out_port, sizeof(out_port), SCIF_SEND_BLOCK) == sizeof(out_port));
	require(scif_recv(out, &host_port, sizeof(host_port), SCIF_RECV_BLOCK) ==
		sizeof(host_port));
	require(host.node == 0 && host.port == host_port);

	require(scif_recv(in, &length, sizeof(length), SCIF_RECV_BLOCK) == sizeof(length));
	require(length == 4 && scif_recv(in, name, length, SCIF_RECV_BLOCK) == length);
	require(scif_recv(in, cookie, COOKIE, SCIF_RECV_BLOCK) == COOKIE);
	send_word(out, !strcmp(name, "user") && !memcmp(cookie, "01234567", COOKIE));
}

static void credentials_client(unsigned user)
{
	scif_epd_t epd = connect_to(0, MPSSD_CRED);

	send_word(epd, user);
	require(receive_word(epd) == 1);
}

static void the_daemons_prove_their_ports_and_pass_on_credentials(void **state)
{
	scif_epd_t monitor = listen_on(MPSSD_MONRECV, 16), desk = listen_on(MPSSD_CRED, 16);
	pid_t card = card_new("daemon", 1, 0), client = card_new("credentials", 0, 1000);
	scif_epd_t in, out = scif_open();
	struct scif_portID peer;
	uint16_t card_port;

	assert_int_equal(scif_accept(monitor, &peer, &in, SCIF_ACCEPT_SYNC), 0);

	uint16_t out_port = call_patiently(out, peer.node, MPSSD_MONSEND);

	assert_int_equal(scif_recv(out, &card_port, 2, SCIF_RECV_BLOCK), 2);
	assert_int_equal(card_port, peer.port);
	assert_int_equal(scif_send(in, &out_port, 2, SCIF_SEND_BLOCK), 2);

	/* The daemon sends without blocking, and closes at once. */
	scif_epd_t asker = accept_one(desk);

	assert_int_equal(receive_word(asker), 1000);
	assert_int_equal(scif_send(out, &(int){ 4 }, sizeof(int), 0), sizeof(int));
	assert_int_equal(scif_send(out, "user", 4, 0), 4);
	assert_int_equal(scif_send(out, "01234567", COOKIE, SCIF_SEND_BLOCK), COOKIE);
	assert_int_equal(scif_send(asker, &(uint64_t){ receive_word(in) }, 8, 0), 8);
	scif_close(asker);
	expect_success(client);
	expect_success(card);
	assert_int_equal(events_soon(out, 0), SCIF_POLLHUP);
	expect_error(scif_send(out, "x", 1, 0), ECONNRESET);
	pair_close((struct pair){ in, out });
	pair_close((struct pair){ monitor, desk });
}

/* Says that it has booted, and then answers the host's requests about power until the host ends. */
static void booting_card(unsigned unused)
{
	scif_epd_t boot = connect_to(0, MIC_NOTIFY), power = scif_open();
	uint64_t request;

	send_word(boot, own_node());
	require(receive_word(boot) == 1234 && !scif_close(boot));
	require(scif_bind(power, 0) >= SCIF_PORT_RSVD);
	call_patiently(power, 0, SCIF_PM_PORT_0);
	while (scif_recv(power, &request, sizeof(request), SCIF_RECV_BLOCK) > 0)
		send_word(power, request + own_node());
	require(errno == ECONNRESET);
}

static void cards_report_to_the_boot_and_power_services(void **state)
{
	scif_epd_t boot = listen_on(MIC_NOTIFY, 2), epd;
	pid_t cards[] = { card_new("boot", 1, 0), card_new("boot", 2, 0) };
	struct scif_portID peer;

	for (int i = 0; i < 2; i++) {
		assert_int_equal(scif_accept(boot, &peer, &epd, SCIF_ACCEPT_SYNC), 0);
		assert_int_equal(receive_word(epd), peer.node);
		send_word(epd, 1234);
		scif_close(epd);
	}

	scif_epd_t power = listen_on(SCIF_PM_PORT_0, 1);

	for (int i = 0; i < 2; i++) {
		assert_int_equal(scif_accept(power, &peer, &epd, SCIF_ACCEPT_SYNC), 0);
		send_word(epd, 100);
		assert_int_equal(receive_word(epd), 100 + peer.node);
		scif_close(epd);
	}
	expect_success(cards[0]);
	expect_success(cards[1]);
	pair_close((struct pair){ boot, power });
}

static int play(const char *role, unsigned argument)
{
	static const struct {
		const char *name;
		void (*play)(unsigned argument);
	} roles[] = {
		{ "client", client_card }, { "rank", rank_card },
		{ "daemon", daemon_card }, { "credentials", credentials_client },
		{ "boot", booting_card },
	};

	for (size_t i = 0; i < sizeof(roles) / sizeof(*roles); i++) {
		if (!strcmp(roles[i].name, role)) {
			roles[i].play(argument);
			return EXIT_SUCCESS;
		}
	}
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_card_retries_from_the_same_port_number_as_its_host),
		cmocka_unit_test(ranks_connect_through_automatic_ports),
		cmocka_unit_test(a_listener_thread_is_woken_by_a_call_to_its_own_port),
		cmocka_unit_test(the_daemons_prove_their_ports_and_pass_on_credentials),
		cmocka_unit_test(cards_report_to_the_boot_and_power_services),
	};

	if (argc == 3)
		return play(argv[1], strtoul(argv[2], NULL, 10));
	setenv("RDMUX_LOW_PORTS", "1", 1);
	setenv("RDMUX_NODES", "0-3", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
