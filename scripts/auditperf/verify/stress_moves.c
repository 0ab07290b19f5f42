// SPDX-License-Identifier: GPL-2.0
/*
 * Moves each caller's working directory under it, and judges its CWD records.
 *
 * A caller has a mount namespace of its own, with the fixture as its root. Its
 * mover, a thread or a CLONE_FS process, takes it through numbered places, and
 * removes each on leaving. Some places are the root, which pivot_root() then
 * replaces. A call's last argument is the place that had been reached before it,
 * so its CWD must be neither earlier than that nor past the next call's.
 */
#include "stress_moves.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#define PIVOT_EVERY	16
/* Sets a marked argument apart from whatever else is in the register. */
#define MARK		0x40000000

static struct mover {
	long place;
	bool finished;
} *movers;

static int self;
static bool (*await_turn)(long moves);

void moves_setup(void)
{
	static const char * const directories[] = { "jail", "new", "old", "place" };

	movers = mmap(NULL, CALLERS * sizeof(*movers), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(directories); i++)
		check(mkdir(directories[i], 0755), directories[i]);
}

static long place_of(int caller)
{
	return __atomic_load_n(&movers[caller].place, __ATOMIC_ACQUIRE);
}

static bool is_root(long place)
{
	return place % PIVOT_EVERY == 0;
}

static char *name_place(char *path, int caller, long place)
{
	sprintf(path, "/place/%ld-%d", place, caller);
	return path;
}

/* A child stops sharing the directory, takes the root away, and leaves the namespace. */
static void pivot(void)
{
	pid_t child = check(syscall(SYS_clone, CLONE_FS | SIGCHLD, 0, 0, 0, 0), "clone");
	int status;

	if (!child) {
		check(unshare(CLONE_FS), "unshare");
		check(mount("/", "/new", NULL, MS_BIND, NULL), "mount");
		check(syscall(SYS_pivot_root, "/new", "/new/old"), "pivot_root");
		check(umount2("/old", MNT_DETACH), "umount");
		check(unshare(CLONE_NEWNS), "unshare");
		_exit(0);
	}
	if (waitpid(child, &status, 0) < 0 || status)
		die("the root was not replaced");
}

static int move(void *unused)
{
	char path[64];

	for (long place = 1; await_turn(place); place++) {
		if (!is_root(place))
			check(mkdir(name_place(path, self, place), 0755), "mkdir");
		check(chdir(is_root(place) ? "/" : path), "chdir");
		__atomic_store_n(&movers[self].place, place, __ATOMIC_RELEASE);
		if (!is_root(place - 1))
			check(rmdir(name_place(path, self, place - 1)), "rmdir");
		if (is_root(place))
			pivot();
	}
	__atomic_store_n(&movers[self].finished, true, __ATOMIC_RELEASE);
	return 0;
}

/* wait_turn() returns when so many moves are due, or false at the end. */
void moves_start(int caller, bool (*wait_turn)(long moves))
{
	/* The caller's parent sees a process fail. A thread takes the caller with it. */
	int kind = caller % 2 ? CLONE_PARENT | SIGCHLD : CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;
	static char stack[65536];

	self = caller;
	await_turn = wait_turn;
	check(unshare(CLONE_NEWNS), "unshare");
	check(mount(".", "jail", NULL, MS_BIND, NULL), "mount");
	check(chroot("jail"), "chroot");
	check(chdir("/"), "chdir");
	check(clone(move, stack + sizeof(stack), CLONE_FS | kind, NULL), "clone");
}

/* The fourth argument for the caller's next call with a name. */
long moves_mark(void)
{
	return MARK + place_of(self) * CALLERS + self;
}

void moves_finish(void)
{
	while (self % 2 == 0 && !__atomic_load_n(&movers[self].finished, __ATOMIC_ACQUIRE))
		usleep(1000);
}

bool moves_enough(void)
{
	for (int caller = 0; caller < CALLERS; caller++)
		if (place_of(caller) <= PIVOT_EVERY)
			return false;
	return true;
}

/* Each caller's latest event. */
static struct event {
	long serial, earliest, recorded;
} events[CALLERS];

static long right, wrong, overtaken;

static long serial_of(const char *record)
{
	return atol(strchr(record, ':') + 1);
}

static void reject(const char *why, const char *record)
{
	if (!wrong++)
		fprintf(stderr, "%s: %s\n", why, record);
}

void moves_see_syscall(const char *record)
{
	const char *argument = strstr(record, " a3=");
	long mark = argument ? strtol(argument + strlen(" a3="), NULL, 16) - MARK : -1;
	struct event *event;

	if (mark < 0 || mark >= MARK)
		return;
	event = &events[mark % CALLERS];
	event->serial = serial_of(record);
	event->earliest = mark / CALLERS;
	/* A mover publishes a place just after it gets there. */
	if (event->recorded > event->earliest + 1)
		reject("the call before had a directory that was not yet reached", record);
}

/* The value is in quotes, or in hex if it has a space. */
static void decode(const char *value, char *path, size_t size)
{
	size_t used = 0;

	if (*value == '"')
		for (value++; *value && *value != '"' && used < size - 1; value++)
			path[used++] = *value;
	else
		for (; used < size - 1 && sscanf(value, "%2hhx", path + used) == 1; value += 2)
			used++;
	path[used] = '\0';
}

/* The first place from earliest on that has this path, or -1. */
static long find_place(char *path, int caller, long earliest)
{
	char *deleted = strstr(path, " (deleted)"), wanted[64];
	long place;

	if (!strncmp(path, "/old", strlen("/old")))
		path += strlen("/old");
	if (!*path || !strcmp(path, "/"))
		return (earliest + PIVOT_EVERY - 1) / PIVOT_EVERY * PIVOT_EVERY;
	if (deleted)
		*deleted = '\0';
	if (sscanf(path, "/place/%ld", &place) != 1 || place < earliest)
		return -1;
	overtaken += !!deleted;
	return strcmp(path, name_place(wanted, caller, place)) ? -1 : place;
}

void moves_see_cwd(const char *record)
{
	char path[128];

	for (int caller = 0; caller < CALLERS; caller++) {
		struct event *event = &events[caller];

		if (event->serial != serial_of(record))
			continue;
		decode(strstr(record, "cwd=") + strlen("cwd="), path, sizeof(path));
		event->recorded = find_place(path, caller, event->earliest);
		if (event->recorded < 0)
			reject("the caller was not there during its call", record);
		else
			right++;
	}
}

void moves_print(void)
{
	long moves = 0, pivots = 0;

	for (int caller = 0; caller < CALLERS; caller++) {
		moves += place_of(caller);
		pivots += place_of(caller) / PIVOT_EVERY;
	}
	printf("directory_changes %ld\nroot_changes %ld\n", moves, pivots);
	printf("cwd_right %ld\ncwd_wrong %ld\ncwd_removed_during_call %ld\n", right, wrong,
	       overtaken);
}
