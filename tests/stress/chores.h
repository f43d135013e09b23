/*
 * chores.h: what a program does with its own memory while its session runs.
 *
 * It has a few blocks, and keeps their registrations whatever becomes of them, as a registration
 * cache does. After each chore, every block is compared with a model.
 *
 * Threading: for a process that has one seat.
 */
#ifndef TESTS_STRESS_CHORES_H
#define TESTS_STRESS_CHORES_H

#include "stress/session.h"

void chores_begin(const struct session *session);
void chores_do_one(const struct session *session);
void chores_end(const struct session *session);

#endif
