#include "ofi/reports_child.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int parent_line;

static _Noreturn void live(struct role role, struct sockaddr_in parent)
{
	struct side side;

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	if (role.prepare)
		role.prepare();
	side_prepare(&side, info_for(hints_for(FI_EP_RDM, 0)));
	side_add_endpoint(&side, side.info);
	if (role.name)
		OK(fi_setname(&side.ep->fid, (void *)role.name, sizeof(*role.name)));
	OK(fi_enable(side.ep));
	side.peer = insert(&side, parent);

	struct sockaddr_in name = name_of(&side.ep->fid);

	assert_int_equal(write(parent_line, &name, sizeof(name)), sizeof(name));
	role.play(&side);
	side_close(&side);
	_exit(0);
}

struct child child_start(struct side *side, struct role role)
{
	struct sockaddr_in parent = name_of(&side->ep->fid);
	int lines[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, lines));
	OK(fflush(NULL));

	struct child child = { .pid = fork(), .line = lines[0] };

	assert_true(child.pid >= 0);
	if (!child.pid) {
		parent_line = lines[1];
		close(lines[0]);
		live(role, parent);
	}
	close(lines[1]);
	assert_int_equal(read(child.line, &child.name, sizeof(child.name)), sizeof(child.name));
	child.address = insert(side, child.name);
	return child;
}

static int status_of(const struct child *child, int options)
{
	int status;

	assert_int_equal(waitpid(child->pid, &status, options), child->pid);
	return status;
}

void child_finish(struct child *child)
{
	OK(status_of(child, 0));
	close(child->line);
}

void child_kill(struct child *child)
{
	OK(kill(child->pid, SIGKILL));
	assert_int_equal(status_of(child, 0), W_EXITCODE(0, SIGKILL));
	close(child->line);
}

void child_stop(const struct child *child)
{
	OK(kill(child->pid, SIGSTOP));
	assert_int_equal(status_of(child, WUNTRACED), W_STOPCODE(SIGSTOP));
}

void cue(int line)
{
	assert_int_equal(write(line, "", 1), 1);
}

void await_cue(int line)
{
	char byte;

	assert_int_equal(read(line, &byte, 1), 1);
}

void sleep_forever(struct side *side)
{
	for (;;)
		pause();
}

void send_pattern(struct side *side, fi_addr_t to, size_t length, unsigned tag)
{
	uint8_t *bytes = pattern(length, tag);

	OK(fi_tsend(side->ep, bytes, length, NULL, to, tag, bytes));
	assert_ptr_equal(completion(side->tx).op_context, bytes);
	free(bytes);
}

void receive_pattern(struct side *side, fi_addr_t from, size_t length, unsigned tag)
{
	uint8_t *expected = pattern(length, tag), *bytes = calloc(1, length);

	OK(fi_trecv(side->ep, bytes, length, NULL, from, tag, 0, NULL));
	assert_int_equal(completion(side->rx).len, length);
	OK(memcmp(bytes, expected, length));
	free(expected);
	free(bytes);
}

struct fid_mr *expose(struct side *side, void *start, size_t length)
{
	struct fid_mr *mr;

	OK(fi_mr_reg(side->domain, start, length, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
		     NULL));
	return mr;
}

size_t entries_in(const char *folder)
{
	DIR *entries = opendir(folder);
	size_t count = 0;

	assert_non_null(entries);
	while (readdir(entries))
		count++;
	closedir(entries);
	return count;
}

int server_open(void **state)
{
	static struct side server;

	side_open(&server, FI_EP_RDM, 0);
	*state = &server;
	return 0;
}

int server_close(void **state)
{
	side_close(*state);
	return 0;
}
