/* mlx5dv.c: DC as rdma-core's libmlx5 offers it. */
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include "verbs/base/result.h"
#include "verbs/dc/target.h"
#include "verbs/objects/objects.h"
#include "verbs/post/post.h"

#define CALL "mlx5dv_create_qp"
#define KNOWN_FIELDS                                                                               \
	(MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DC |                  \
	 MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS)
/* A program cannot tell whether these were heeded. */
#define HINTS (MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE)

struct rdmux_mlx5_operations {
	struct mlx5dv_qp_ex ex;
	void *newer_operations[8]; /* mlx5dv_qp_ex grows */
	struct rdmux_qp *qp;
};

static void set_address(struct mlx5dv_qp_ex *ex, struct ibv_ah *ah, uint32_t target, uint64_t key)
{
	rdmux_batch_address(rdmux_container_of(ex, struct rdmux_mlx5_operations, ex)->qp, ah,
			    target, key);
}

/* An initiator has one stream. */
static void set_address_and_stream(struct mlx5dv_qp_ex *ex, struct ibv_ah *ah, uint32_t target,
				   uint64_t key, uint16_t stream)
{
	set_address(ex, ah, target, key);
}

static bool is_supported(const struct mlx5dv_qp_init_attr *dv)
{
	const struct mlx5dv_dci_streams *streams = &dv->dc_init_attr.dci_streams;

	return !(dv->comp_mask & ~(uint64_t)KNOWN_FIELDS) &&
	       !(dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS &&
		 dv->create_flags & ~HINTS) &&
	       !(dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS && dv->send_ops_flags) &&
	       !(dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS &&
		 (streams->log_num_concurent || streams->log_num_errored));
}

static int create_dc(struct ibv_qp_init_attr_ex *attr, const struct mlx5dv_dc_init_attr *dc,
		     struct rdmux_qp **qp_out)
{
	if (attr->qp_type != IBV_QPT_DRIVER)
		return rdmux_refusal(EINVAL, CALL ": qp_type is %u, but DC needs IBV_QPT_DRIVER",
				     attr->qp_type);
	if (dc->dc_type == MLX5DV_DCTYPE_DCT)
		return rdmux_dc_target_create(attr, dc->dct_access_key, CALL, qp_out);
	if (dc->dc_type != MLX5DV_DCTYPE_DCI)
		return rdmux_refusal(
			EINVAL, CALL ": dc_type is %u; use MLX5DV_DCTYPE_DCI or MLX5DV_DCTYPE_DCT",
			dc->dc_type);

	struct rdmux_mlx5_operations *operations = calloc(1, sizeof(*operations));
	int err = operations ? rdmux_qp_create(&rdmux_dc_mlx5_initiator, attr, qp_out) : -ENOMEM;

	if (err) {
		free(operations);
		return err;
	}
	operations->ex.wr_set_dc_addr = set_address;
	operations->ex.wr_set_dc_addr_stream = set_address_and_stream;
	operations->qp = *qp_out;
	operations->qp->mlx5 = operations;
	return 0;
}

RDMUX_API struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
					  struct ibv_qp_init_attr_ex *qp_attr,
					  struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
	if (mlx5_qp_attr && !is_supported(mlx5_qp_attr))
		return rdmux_as_null(-EOPNOTSUPP);
	if (!mlx5_qp_attr || !(mlx5_qp_attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC))
		return rdmux_qp_create_ex(context, qp_attr);

	struct rdmux_qp *qp;
	int err = create_dc(qp_attr, &mlx5_qp_attr->dc_init_attr, &qp);

	return err ? rdmux_as_null(err) : &qp->ibv;
}

/* Programs call this for every QP, even for the NULL that ibv_qp_to_qp_ex gives for a target. */
RDMUX_API struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
	struct rdmux_mlx5_operations *operations = qp ? rdmux_qp(&qp->qp_base)->mlx5 : NULL;

	return operations ? &operations->ex : NULL;
}
