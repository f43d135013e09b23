/*
 * A DC initiator that sends messages to one or more targets in turn, all from one QP.
 *
 *	cc dc_initiator.c $(pkg-config --cflags --libs rdmux-verbs-exp) -o dc_initiator
 */
#include <arpa/inet.h>
#include <netdb.h>

#include "dc_example.h"

static const char usage[] =
	"usage: dc_initiator [-p PORT] [-s BYTES] [-n COUNT] [-k KEY] [-r GID] HOST...\n"
	"  -p  the targets' TCP port (18515)\n"
	"  -s  the size of a message (4096)\n"
	"  -n  the messages for each target (1000)\n"
	"  -k  use this access key, and not the one that the target gives\n"
	"  -r  address the target by this GID, and not by its LID\n";

struct options {
	uint16_t port;
	uint32_t size;
	uint64_t count, key;
	bool has_key;
	struct ibv_ah_attr route;
};

/* All that an initiator needs to know about a target. */
struct destination {
	struct ibv_ah *ah;
	uint32_t number;
	uint64_t key;
	uint32_t checksum;
};

static struct options parse_options(int argc, char **argv)
{
	struct options options = { .port = DEFAULT_TCP_PORT,
				   .size = DEFAULT_SIZE,
				   .count = 1000,
				   .route = { .port_num = DEVICE_PORT, .grh.hop_limit = 1 } };
	int option;

	while ((option = getopt(argc, argv, "p:s:n:k:r:")) != -1 && option != '?') {
		options.has_key |= option == 'k';
		options.route.is_global |= option == 'r';
		if (option == 'p')
			options.port = option_value(option, 1, UINT16_MAX);
		else if (option == 's')
			options.size = option_value(option, 1, LARGEST_SIZE);
		else if (option == 'n')
			options.count = option_value(option, 1, UINT64_MAX);
		else if (option == 'k')
			options.key = option_value(option, 0, UINT64_MAX);
		else if (inet_pton(AF_INET6, optarg, &options.route.grh.dgid) != 1)
			errx(2, "-r takes a GID, written as an IPv6 address");
	}
	if (option == '?' || optind == argc) {
		fputs(usage, stderr);
		exit(2);
	}
	return options;
}

static int connect_to(const char *host, uint16_t port)
{
	const struct addrinfo wanted = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	char service[sizeof("65535")];

	snprintf(service, sizeof(service), "%u", port);

	int error = getaddrinfo(host, service, &wanted, &found);

	if (error)
		errx(EXIT_FAILURE, "%s: %s", host, gai_strerror(error));

	int connection = socket(AF_INET, SOCK_STREAM, 0);

	if (connection < 0 || connect(connection, found->ai_addr, found->ai_addrlen))
		err(EXIT_FAILURE, "cannot connect to port %u of %s", port, host);
	freeaddrinfo(found);
	return connection;
}

static struct destination find_target(const char *host, const struct options *options,
				      const struct device *device, const struct ibv_qp *qp)
{
	struct greeting ours = { .number = qp->qp_num, .lid = device->port.lid }, theirs;
	struct ibv_ah_attr route = options->route;
	int connection = connect_to(host, options->port);

	if (!greeting_send(connection, ours) || !greeting_receive(connection, &theirs))
		errx(EXIT_FAILURE, "%s did not finish the handshake", host);
	close(connection);
	route.dlid = theirs.lid;

	struct destination destination = { .ah = ibv_create_ah(device->pd, &route),
					   .number = theirs.number,
					   .key = options->has_key ? options->key : theirs.key };

	REQUIRE(destination.ah);
	return destination;
}

/* Sends the device's memory, with new contents, and waits until the target has it. */
static void send_message(struct ibv_qp *qp, const struct device *device,
			 struct destination *destination)
{
	struct ibv_sge buffer = { (uintptr_t)device->memory, device->region->length,
				  device->region->lkey };
	struct ibv_exp_send_wr *refused;
	struct ibv_exp_send_wr request = {
		.sg_list = &buffer,
		.num_sge = 1,
		.exp_opcode = IBV_EXP_WR_SEND,
		.exp_send_flags = IBV_EXP_SEND_SIGNALED,
		.dc.ah = destination->ah,
		.dc.dct_number = destination->number,
		.dc.dct_access_key = destination->key,
	};
	struct ibv_exp_wc wc;
	int found;

	for (uint32_t i = 0; i < buffer.length; i++)
		device->memory[i] = random();
	destination->checksum = checksum_add(destination->checksum, device->memory, buffer.length);
	REQUIRE(!ibv_exp_post_send(qp, &request, &refused));
	do
		found = ibv_exp_poll_cq(qp->send_cq, 1, &wc, sizeof(wc));
	while (!found);
	REQUIRE(found > 0);
	if (wc.status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "a send failed: %s", ibv_wc_status_str(wc.status));
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);
	char **hosts = argv + optind;
	int targets = argc - optind;
	struct destination *destinations = calloc(targets, sizeof(*destinations));
	struct device device = device_open(options.size);
	struct ibv_qp *qp = initiator_create(&device, 1, 0);
	struct ibv_cq *cq = qp->send_cq;

	REQUIRE(destinations);
	for (int i = 0; i < targets; i++)
		destinations[i] = find_target(hosts[i], &options, &device, qp);
	for (uint64_t round = 0; round < options.count; round++)
		for (int i = 0; i < targets; i++)
			send_message(qp, &device, &destinations[i]);
	for (int i = 0; i < targets; i++) {
		printf("sent %" PRIu64 " messages to %s, checksum %08x\n", options.count, hosts[i],
		       destinations[i].checksum);
		REQUIRE(!ibv_destroy_ah(destinations[i].ah));
	}
	free(destinations);
	REQUIRE(!ibv_destroy_qp(qp));
	REQUIRE(!ibv_destroy_cq(cq));
	device_close(&device);
	return 0;
}
