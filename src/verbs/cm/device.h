/*
 * device.h: the one context that all ids share. It stays open for the life of the process.
 * Threading: call rdmux_cm_device_open with no lock held; the rest are safe anywhere after it.
 */
#ifndef RDMUX_VERBS_CM_DEVICE_H
#define RDMUX_VERBS_CM_DEVICE_H

#include "verbs/cm/id.h"
#include "verbs/port.h"

struct rdmux_cm_device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t max_responder_resources, max_initiator_depth;
	enum ibv_mtu mtu;
};

/* Also starts the engine, as a child of fork must. */
int rdmux_cm_device_open(void);
const struct rdmux_cm_device *rdmux_cm_device(void);

void rdmux_cm_device_assign(struct rdmux_cm_id *id);

/* The domain for XRC objects that were given none. With no lock held; NULL sets errno. */
struct ibv_xrcd *rdmux_cm_device_xrcd(void);

#endif
