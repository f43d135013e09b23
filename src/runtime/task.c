#include "runtime/task.h"

#include "runtime/engine.h"
#include "runtime/watch.h"
#include "util/lock.h"

static struct rdmux_lock lock;
static struct rdmux_list tasks = RDMUX_LIST_INIT(tasks);
static atomic_bool any;

void rdmux_task_defer(struct rdmux_task *task)
{
	rdmux_lock(&lock);
	if (rdmux_list_empty(&task->node))
		rdmux_list_append(&tasks, &task->node);

	bool first = !atomic_exchange(&any, true);

	rdmux_unlock(&lock);
	if (first)
		rdmux_watches_alert();
}

void rdmux_task_cancel(struct rdmux_task *task)
{
	rdmux_guard(&lock);
	rdmux_list_remove(&task->node);
}

static struct rdmux_task *take(struct rdmux_list *batch)
{
	rdmux_guard(&lock);
	if (rdmux_list_empty(batch))
		return NULL;

	struct rdmux_task *task = rdmux_container_of(batch->next, struct rdmux_task, node);

	rdmux_list_remove(&task->node);
	return task;
}

static RDMUX_COLD void run_batch(void)
{
	struct rdmux_list batch = RDMUX_LIST_INIT(batch);

	rdmux_engine_exclude();
	/* Those deferred meanwhile wait for the next batch, so that a task can yield. */
	rdmux_lock(&lock);
	rdmux_list_splice(&batch, &tasks);
	atomic_store(&any, false);
	rdmux_unlock(&lock);
	for (struct rdmux_task *task; (task = take(&batch));)
		task->run(task);
}

bool rdmux_tasks_waiting(void)
{
	return atomic_load(&any);
}

bool rdmux_tasks_run(void)
{
	if (!rdmux_tasks_waiting())
		return false;
	run_batch();
	return true;
}

void rdmux_tasks_freeze(void)
{
	rdmux_lock(&lock);
}

void rdmux_tasks_thaw(void)
{
	rdmux_unlock(&lock);
}

void rdmux_tasks_forget(void)
{
	rdmux_guard(&lock);
	rdmux_list_for_each(node, &tasks)
		rdmux_list_remove(node);
	atomic_store(&any, false);
}
