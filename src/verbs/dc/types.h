/* types.h: DC's initiators and targets, as types of QP. */
#ifndef RDMUX_VERBS_DC_TYPES_H
#define RDMUX_VERBS_DC_TYPES_H

#include "verbs/qp_type.h"

/* The two interfaces' initiators differ only in the masks that they want. */
extern const struct rdmux_qp_type rdmux_dc_exp_initiator, rdmux_dc_mlx5_initiator;
extern const struct rdmux_qp_type rdmux_dc_target;

#endif
