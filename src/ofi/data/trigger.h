/* trigger.h: transmissions that wait for a counter. */
#ifndef RDMUX_OFI_DATA_TRIGGER_H
#define RDMUX_OFI_DATA_TRIGGER_H

#include "ofi/data/transmit.h"

/* With no lock held. The work's context is a struct fi_triggered_context. */
RDMUX_COLD int ofi_trigger_add(struct ofi_endpoint *endpoint, const struct ofi_work *work);

/* Hold the engine lock. */
void ofi_triggers_cancel(struct ofi_endpoint *endpoint);

#endif
