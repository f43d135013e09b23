/*
 * target.h: DC targets. One is a QP that only receives, from an SRQ, and keeps nothing for any
 * initiator. mlx5dv gives the program that QP; ibv_exp_create_dct hides it in a struct rdmux_dct.
 *
 * Ownership: a struct rdmux_dct owns its QP.
 * Threading: the engine lock covers what changes in it.
 */
#ifndef RDMUX_VERBS_DC_TARGET_H
#define RDMUX_VERBS_DC_TARGET_H

#include "verbs/qp/qp.h"

struct rdmux_dct {
	struct ibv_exp_dct ibv;
	struct rdmux_qp *qp;
	struct ibv_exp_dct_attr attr;
	bool armed;
	struct rdmux_event_tally events;
};

static inline struct rdmux_dct *rdmux_dct(struct ibv_exp_dct *dct)
{
	return rdmux_container_of(dct, struct rdmux_dct, ibv);
}

/* No lock. Makes a target in RESET, of what @attr says about receiving. Explains for @call. */
int rdmux_dc_target_create(const struct ibv_qp_init_attr_ex *attr, uint64_t access_key,
			   const char *call, struct rdmux_qp **qp_out);

#endif
