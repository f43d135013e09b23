/*
 * A DC target that takes messages from any number of initiators. It knows nothing about them: the
 * handshake only tells them where it is.
 *
 *	cc dc_target.c $(pkg-config --cflags --libs rdmux-verbs-exp) -o dc_target
 */
#include <arpa/inet.h>
#include <poll.h>

#include "dc_example.h"

#define RECEIVES 64

static const char usage[] = "usage: dc_target [-p PORT] [-s BYTES] [-n COUNT] [-k KEY] [-g INDEX]\n"
			    "  -p  the TCP port for handshakes, on every IPv4 address (18515)\n"
			    "  -s  the size of a receive (4096)\n"
			    "  -n  exit after this many messages (never)\n"
			    "  -k  the access key (0x1234)\n"
			    "  -g  the index of the GID to use (0)\n";

struct options {
	uint16_t port;
	uint32_t size;
	uint64_t count, key;
	uint8_t gid_index;
};

struct target {
	struct options options;
	struct device device;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_exp_dct *dct;
	uint64_t received;
	uint32_t checksum;
};

static struct options parse_options(int argc, char **argv)
{
	struct options options = { .port = DEFAULT_TCP_PORT, .size = DEFAULT_SIZE, .key = 0x1234 };
	int option;

	while ((option = getopt(argc, argv, "p:s:n:k:g:")) != -1 && option != '?') {
		if (option == 'p')
			options.port = option_value(option, 1, UINT16_MAX);
		else if (option == 's')
			options.size = option_value(option, 1, LARGEST_SIZE);
		else if (option == 'n')
			options.count = option_value(option, 0, UINT64_MAX);
		else if (option == 'k')
			options.key = option_value(option, 0, UINT64_MAX);
		else
			options.gid_index = option_value(option, 0, UINT8_MAX);
	}
	if (option == '?' || optind != argc) {
		fputs(usage, stderr);
		exit(2);
	}
	return options;
}

static uint8_t *slot_bytes(const struct target *target, uint64_t slot)
{
	return target->device.memory + slot * target->options.size;
}

static void post_receive(const struct target *target, uint64_t slot)
{
	struct ibv_sge buffer = { (uintptr_t)slot_bytes(target, slot), target->options.size,
				  target->device.region->lkey };
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &buffer, .num_sge = 1 }, *refused;

	REQUIRE(!ibv_post_srq_recv(target->srq, &request, &refused));
}

static void arm_for_key_violations(const struct target *target)
{
	struct ibv_exp_arm_attr attr = { 0 };

	REQUIRE(!ibv_exp_arm_dct(target->dct, &attr));
}

static void target_open(struct target *target)
{
	struct device *device = &target->device;
	struct ibv_srq_init_attr queue = { .attr = { .max_wr = RECEIVES, .max_sge = 1 } };

	*device = device_open((size_t)RECEIVES * target->options.size);
	REQUIRE(target->channel = ibv_create_comp_channel(device->context));
	REQUIRE(target->cq = ibv_create_cq(device->context, RECEIVES, NULL, target->channel, 0));
	REQUIRE(!ibv_req_notify_cq(target->cq, 0));
	REQUIRE(target->srq = ibv_create_srq(device->pd, &queue));
	for (int slot = 0; slot < RECEIVES; slot++)
		post_receive(target, slot);

	struct ibv_exp_dct_init_attr attr = {
		.pd = device->pd,
		.cq = target->cq,
		.srq = target->srq,
		.dc_key = target->options.key,
		.port = DEVICE_PORT,
		.min_rnr_timer = 2,
		.mtu = device->port.active_mtu,
		.gid_index = target->options.gid_index,
		.hop_limit = 1,
	};

	REQUIRE(target->dct = ibv_exp_create_dct(device->context, &attr));
	arm_for_key_violations(target);
}

static void target_close(const struct target *target)
{
	REQUIRE(!ibv_exp_destroy_dct(target->dct));
	REQUIRE(!ibv_destroy_srq(target->srq));
	REQUIRE(!ibv_destroy_cq(target->cq));
	REQUIRE(!ibv_destroy_comp_channel(target->channel));
	device_close(&target->device);
}

static void print_address(const struct target *target)
{
	char text[INET6_ADDRSTRLEN];
	union ibv_gid gid;

	REQUIRE(!ibv_query_gid(target->device.context, DEVICE_PORT, target->options.gid_index,
			       &gid));
	printf("target %#x at LID %#x and GID %s\n", target->dct->dct_num, target->device.port.lid,
	       inet_ntop(AF_INET6, &gid, text, sizeof(text)));
}

static int listen_on(uint16_t port)
{
	const struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	REQUIRE(listener >= 0 && !setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	if (bind(listener, (const struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		err(EXIT_FAILURE, "cannot listen on port %u", port);
	return listener;
}

static void greet(const struct target *target, int listener)
{
	struct greeting ours = { target->dct->dct_num, target->device.port.lid,
				 target->options.key };
	struct greeting theirs;
	int connection = accept(listener, NULL, NULL);

	if (connection < 0)
		return;
	if (greeting_receive(connection, &theirs) && greeting_send(connection, ours))
		printf("initiator %#x at LID %#x\n", theirs.number, theirs.lid);
	else
		warnx("a client did not finish the handshake");
	close(connection);
}

static void take_event(const struct target *target)
{
	struct ibv_exp_dct_attr attr = { 0 };
	struct ibv_async_event event;

	REQUIRE(!ibv_get_async_event(target->device.context, &event));
	if (event.event_type == IBV_EXP_EVENT_DCT_KEY_VIOLATION) {
		arm_for_key_violations(target);
		REQUIRE(!ibv_exp_query_dct(event.element.dct, &attr));
		printf("event: DCT key violation (%u so far)\n", attr.key_violations);
	} else {
		printf("event: %s\n", ibv_event_type_str(event.event_type));
	}
	ibv_ack_async_event(&event);
}

static bool wants_more(const struct target *target)
{
	return !target->options.count || target->received < target->options.count;
}

static void take_messages(struct target *target)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *cq_context;

	REQUIRE(!ibv_get_cq_event(target->channel, &cq, &cq_context));
	ibv_ack_cq_events(cq, 1);
	REQUIRE(!ibv_req_notify_cq(cq, 0));
	while (wants_more(target) && ibv_poll_cq(cq, 1, &wc) > 0) {
		if (wc.status == IBV_WC_SUCCESS) {
			target->received++;
			target->checksum = checksum_add(target->checksum,
							slot_bytes(target, wc.wr_id), wc.byte_len);
		} else {
			warnx("a receive failed: %s", ibv_wc_status_str(wc.status));
		}
		post_receive(target, wc.wr_id);
	}
}

int main(int argc, char **argv)
{
	struct target target = { .options = parse_options(argc, argv) };

	setlinebuf(stdout);
	target_open(&target);
	print_address(&target);

	struct pollfd sources[] = {
		{ .fd = listen_on(target.options.port), .events = POLLIN },
		{ .fd = target.device.context->async_fd, .events = POLLIN },
		{ .fd = target.channel->fd, .events = POLLIN },
	};

	while (wants_more(&target)) {
		REQUIRE(poll(sources, sizeof(sources) / sizeof(*sources), -1) > 0);
		if (sources[0].revents)
			greet(&target, sources[0].fd);
		if (sources[1].revents)
			take_event(&target);
		if (sources[2].revents)
			take_messages(&target);
	}
	printf("received %" PRIu64 " messages, checksum %08x\n", target.received, target.checksum);
	target_close(&target);
	return 0;
}
