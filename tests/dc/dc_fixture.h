/*
 * dc_fixture.h: DC initiators and targets on the nodes of the verbs fixture, through either
 * interface. Both are a struct qp, for that fixture's receives, completions and states.
 */
#ifndef TESTS_DC_FIXTURE_H
#define TESTS_DC_FIXTURE_H

#include "verbs/fixture/fixture.h"

enum interface {
	EXP,
	MLX5DV
};

/* A test that is listed once for each interface. Its first call is interface_from(state). */
#define TEST_BOTH(f)                                                                               \
	TEST_WITH(f, "ibv_exp", &(const enum interface){ EXP }),                                   \
		TEST_WITH(f, "mlx5dv", &(const enum interface){ MLX5DV })
void interface_from(void **state);
/* EXP, unless the test has said otherwise. */
bool interface_is(enum interface interface);

struct target {
	struct qp qp;
	struct ibv_exp_dct *dct; /* NULL under mlx5dv */
	uint64_t key;
};

struct target target_new(struct node *node);
struct target target_with_rights(struct node *node, unsigned access);
void target_destroy(const struct target *target);

/* Under ibv_exp only. */
struct ibv_exp_dct_init_attr target_defaults(struct node *node);
void target_arm(const struct target *target);
struct ibv_exp_dct_attr target_query(const struct target *target);

/* Only ibv_exp has events: under mlx5dv, expects none. */
#define expect_target_event(...) PLACED(target_expect_event(__VA_ARGS__))
void target_expect_event(const struct target *target, enum ibv_event_type type);

/* In RESET. Edit its attr before starting it. It reaches every node of the test. */
struct qp initiator_create(struct node *node);
/* Goes through RESET to RTS. */
void initiator_start(struct qp *initiator);
struct qp initiator_new(struct node *node);

void dc_post(const struct qp *initiator, const struct target *target, struct work work);
void dc_send(const struct qp *initiator, const struct target *target, uint64_t id,
	     struct buffer source);

/* Posts @work and expects it to end in @status. */
#define expect_dc_outcome(...) PLACED(dc_expect_outcome(__VA_ARGS__))
struct ibv_wc dc_expect_outcome(const struct qp *initiator, const struct target *target,
				struct work work, enum ibv_wc_status status);

/* Sends a message to a target with no receive posted, and checks the completions and bytes. */
#define expect_reaching(...) PLACED(dc_expect_reaching(__VA_ARGS__))
void dc_expect_reaching(const struct qp *initiator, const struct target *target);

struct buffer buffer_with_pattern(struct node *node, size_t length, uint64_t pattern);

#endif
