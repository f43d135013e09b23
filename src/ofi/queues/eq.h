/*
 * eq.h: event queues, which have no limit.
 * Threading: adding is safe with any lock held.
 */
#ifndef RDMUX_OFI_QUEUES_EQ_H
#define RDMUX_OFI_QUEUES_EQ_H

#include "cm/connection.h"
#include "ofi/queues/wait.h"

#define OFI_NO_DATA ((struct rdmux_connection_data){ 0 })

struct ofi_eq {
	struct fid_eq fid;
	struct ofi_waitable waitable;
	struct rdmux_list events;
	struct ofi_event *last_error; /* holds the err_data that the program was lent */
	struct ofi_fabric *fabric;
};

static inline struct ofi_eq *ofi_eq_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_eq, fid.fid);
}

int ofi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq_out,
		void *context);

/* Each returns 0 or -FI_ENOMEM. On success the queue, and then the program, owns @info. */
int ofi_eq_add(struct ofi_eq *eq, uint32_t kind, const struct fi_eq_entry *entry);
int ofi_eq_add_connection(struct ofi_eq *eq, uint32_t kind, struct fid *fid, struct fi_info *info,
			  struct rdmux_connection_data data);
/* @text is static. */
int ofi_eq_add_error(struct ofi_eq *eq, const struct fi_eq_entry *entry, int error,
		     const char *text, struct rdmux_connection_data data);

/* Sets an object's *eq and takes a use of it. Gives the @refusal if it is set, or @fid is no EQ. */
int ofi_eq_bind(struct ofi_eq **eq, struct fid *fid, const char *refusal);

/* With no lock held: drops the events of an object that is closing, and its use of @eq, if any. */
void ofi_eq_unbind(struct ofi_eq *eq, const struct fid *fid);

#endif
