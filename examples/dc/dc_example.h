/* dc_example.h: what the two DC examples share: options, the verbs objects, and the handshake. */
#ifndef DC_EXAMPLE_H
#define DC_EXAMPLE_H

#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#define DEVICE_PORT 1
#define DEFAULT_TCP_PORT 18515
#define DEFAULT_SIZE 4096
#define LARGEST_SIZE (16 << 20)

/* Ends the program unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

/* The value of the option that getopt has just returned. */
static inline uint64_t option_value(int option, uint64_t least, uint64_t most)
{
	char *end;

	errno = 0;

	uint64_t value = strtoull(optarg, &end, 0);

	if (errno || end == optarg || *end || *optarg == '-' || value < least || value > most)
		errx(2, "-%c takes a number from %" PRIu64 " to %" PRIu64, option, least, most);
	return value;
}

struct device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_port_attr port;
	uint8_t *memory;
	struct ibv_mr *region;
};

/* Opens the first device, and registers that many bytes. */
static inline struct device device_open(size_t bytes)
{
	struct ibv_exp_device_attr attr = { .comp_mask = IBV_EXP_DEVICE_ATTR_EXP_CAP_FLAGS };
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct device device;

	REQUIRE(list && list[0]);
	REQUIRE(device.context = ibv_open_device(list[0]));
	ibv_free_device_list(list);
	REQUIRE(!ibv_exp_query_device(device.context, &attr));
	if (!(attr.exp_device_cap_flags & IBV_EXP_DEVICE_DC_TRANSPORT))
		errx(EXIT_FAILURE, "the device has no DC transport");
	REQUIRE(!ibv_query_port(device.context, DEVICE_PORT, &device.port));
	REQUIRE(device.pd = ibv_alloc_pd(device.context));
	REQUIRE(device.memory = malloc(bytes));
	REQUIRE(device.region =
			ibv_reg_mr(device.pd, device.memory, bytes, IBV_ACCESS_LOCAL_WRITE));
	return device;
}

static inline void device_close(const struct device *device)
{
	REQUIRE(!ibv_dereg_mr(device->region));
	free(device->memory);
	REQUIRE(!ibv_dealloc_pd(device->pd));
	REQUIRE(!ibv_close_device(device->context));
}

/* A QP with a CQ of its own. It is ready to send before any target is known. */
static inline struct ibv_qp *initiator_create(const struct device *device, uint32_t depth,
					      uint32_t inline_bytes)
{
	struct ibv_cq *cq = ibv_create_cq(device->context, (int)depth, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = depth, .max_send_sge = 1, .max_inline_data = inline_bytes },
		.qp_type = IBV_EXP_QPT_DC_INI,
	};
	struct ibv_exp_qp_attr attr = {
		.port_num = DEVICE_PORT,
		.path_mtu = device->port.active_mtu,
		.ah_attr.port_num = DEVICE_PORT,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.max_rd_atomic = 1,
	};
	static const uint64_t masks[] = {
		[IBV_QPS_INIT] = IBV_EXP_QP_PKEY_INDEX | IBV_EXP_QP_PORT | IBV_EXP_QP_DC_KEY,
		[IBV_QPS_RTR] = IBV_EXP_QP_PATH_MTU | IBV_EXP_QP_AV,
		[IBV_QPS_RTS] = IBV_EXP_QP_TIMEOUT | IBV_EXP_QP_RETRY_CNT | IBV_EXP_QP_RNR_RETRY |
				IBV_EXP_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp *qp = ibv_create_qp(device->pd, &init);

	REQUIRE(qp);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		REQUIRE(!ibv_exp_modify_qp(qp, &attr, IBV_EXP_QP_STATE | masks[attr.qp_state]));
	return qp;
}

/* Adds bytes to a checksum that starts at 0. */
static inline uint32_t checksum_add(uint32_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum = sum * 31 + bytes[i];
	return sum;
}

/*
 * The handshake is that of Mellanox's ibv_dcini and ibv_dctgt. Over TCP the initiator and then the
 * target send one greeting each: three fields in hexadecimal, between colons, and a NUL.
 */
struct greeting {
	uint32_t number; /* of the QP or the target: 6 digits */
	uint16_t lid;    /* 4 digits */
	uint64_t key;    /* 16 digits; an initiator's is 0 */
};

#define GREETING_BYTES (6 + 1 + 4 + 1 + 16 + 1)

static inline bool greeting_send(int connection, struct greeting greeting)
{
	char text[GREETING_BYTES];

	snprintf(text, sizeof(text), "%06x:%04x:%016" PRIx64, greeting.number & 0xffffff,
		 greeting.lid, greeting.key);
	return send(connection, text, sizeof(text), MSG_NOSIGNAL) == sizeof(text);
}

static inline bool greeting_receive(int connection, struct greeting *greeting)
{
	const struct timeval patience = { .tv_sec = 30 };
	char text[GREETING_BYTES], *end;

	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (recv(connection, text, sizeof(text), MSG_WAITALL) != sizeof(text) || text[6] != ':' ||
	    text[11] != ':' || text[GREETING_BYTES - 1])
		return false;
	greeting->number = strtoul(text, NULL, 16);
	greeting->lid = strtoul(text + 7, NULL, 16);
	greeting->key = strtoull(text + 12, &end, 16);
	return !*end;
}

#endif
