/* task.h: work that is put off until progress next runs, under the engine lock and no other. */
#ifndef RDMUX_RUNTIME_TASK_H
#define RDMUX_RUNTIME_TASK_H

#include <stdbool.h>

#include "util/compiler.h"
#include "util/list.h"

struct rdmux_task {
	struct rdmux_list node;
	void (*run)(struct rdmux_task *task); /* may free the task */
};

static inline void rdmux_task_init(struct rdmux_task *task, void (*run)(struct rdmux_task *task))
{
	rdmux_list_init(&task->node);
	task->run = run;
}

/* With any locks held, or none. A task that is already waiting runs once. */
RDMUX_API RDMUX_APART void rdmux_task_defer(struct rdmux_task *task);

/* Hold the engine lock. Harmless for a task that is not waiting. */
RDMUX_API void rdmux_task_cancel(struct rdmux_task *task);

/* For progress. */
bool rdmux_tasks_waiting(void);
bool rdmux_tasks_run(void);

/* Around a fork, after which the child forgets its tasks. */
void rdmux_tasks_freeze(void);
void rdmux_tasks_thaw(void);
void rdmux_tasks_forget(void);

#endif
