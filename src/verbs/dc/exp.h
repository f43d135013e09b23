/* exp.h: what the ibv_exp_* calls share. */
#ifndef RDMUX_VERBS_DC_EXP_H
#define RDMUX_VERBS_DC_EXP_H

#include <inttypes.h>

#include "verbs/base/result.h"

/* 0 if the mask called @name has only @known bits; otherwise explains on behalf of @call. */
static inline int rdmux_exp_check_bits(const char *call, const char *name, uint64_t mask,
				       uint64_t known)
{
	if (mask & ~known)
		return rdmux_refusal(EINVAL,
				     "%s: %s has the bits %#" PRIx64
				     ", which the device does not support; clear them",
				     call, name, mask & ~known);
	return 0;
}

#endif
