/*
 * device.h: the one context that all ids share. It stays open for the life of the process.
 * Threading: call rdmux_cm_device_open with no lock held; the rest are safe anywhere after it.
 */
#ifndef RDMUX_VERBS_CM_DEVICE_H
#define RDMUX_VERBS_CM_DEVICE_H

#include "verbs/cm/id.h"

/* Also starts the engine, as a child of fork must. */
int rdmux_cm_device_open(void);

void rdmux_cm_device_assign(struct rdmux_cm_id *id);

/* The domain for XRC objects that were given none. With no lock held; NULL sets errno. */
struct ibv_xrcd *rdmux_cm_device_xrcd(void);

#endif
