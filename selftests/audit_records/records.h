/* SPDX-License-Identifier: GPL-2.0 */
#ifndef AUDIT_RECORDS_H
#define AUDIT_RECORDS_H

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>
#include <linux/audit.h>
#include <linux/netlink.h>

#include "arch.h"

#ifndef ARRAY_SIZE
#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#endif

/* Relative paths in a script are under ROOT. */
#define ROOT "/run/audit_records"

/* A FIFO there, for calls to stall on, and where "attach" mounts. */
#define GATE		"gate"
#define ATTACHED	"fs"

/* Fixed pids keep records the same from boot to boot. The peers' follow these. */
#define DAEMON_PID	29999
#define WORKER_PID	30000
#define CHILD_PID	30001

/* The daemon keeps its descriptors here and up, so a script's start at 3. */
#define FIRST_PRIVATE_FD 100

#define MAX_MESSAGE	9216
#define LIST_URING	7

/* The header of a program that has one segment. */
#define ELF_FILE(bits, entry, flags) {					\
	.e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS##bits, 1, 1 },	\
	.e_type = ET_EXEC,						\
	.e_machine = ELF_MACHINE##bits,					\
	.e_version = EV_CURRENT,					\
	.e_entry = entry,						\
	.e_phoff = sizeof(struct elf##bits##_hdr),			\
	.e_flags = flags,						\
	.e_ehsize = sizeof(struct elf##bits##_hdr),			\
	.e_phentsize = sizeof(struct elf##bits##_phdr),			\
	.e_phnum = 1,							\
}

/* util.c */
struct name {
	const char *name;
	long value;
};

extern const char *current_line;

void die(const char *format, ...);
long check(long result, const char *what);
int private_fd(int fd, const char *what);
char *read_file(const char *path, size_t *size);
int write_file(const char *path, const void *data, size_t size);
char *next_word(char **line);
bool take_word(char **line, const char *word);
const struct name *find_name(const struct name *table, const char *name);
const char *name_of(const struct name *table, long value);
void unescape(char *text);
void print_escaped(const char *text, size_t size);

/* names.c */
extern const struct name record_types[];

long number(char *text);
long syscall_number(const char *name, bool b32);
long syscall_arrange(const char *name, bool b32, long args[6]);
long uring_number(const char *name);

/* netlink.c */
struct message {
	struct nlmsghdr header;
	union {
		struct audit_rule_data rule;
		struct audit_status status;
		struct nlmsgerr error;
		char text[MAX_MESSAGE];
	};
};

int audit_open(void);
void audit_frame(struct message *message, int type, size_t size);
int audit_ack(int fd);
int audit_send(int fd, struct message *message);
int audit_request(int fd, int type, const void *data, size_t size);
int audit_get(int fd, struct audit_status *status);
int audit_set(int fd, struct audit_status status);
int audit_become_daemon(void);
int audit_each_rule(int fd, void (*visit)(int fd, struct message *rule));

/* rule.c */
bool is_rule(const char *line);
void rule_parse(char *line, struct message *message);
void rule_print(const struct audit_rule_data *rule);

/* call.c */
enum route { DIRECT, URING_INLINE, URING_ASYNC, URING_SQPOLL, URING_LINKED, NEW_PEER };
enum task_id { WORKER, THREAD, SHARER, OTHER, TASKS };

struct call {
	long nr;
	long args[6];
	enum route route;
	enum task_id task;
	bool stalls;
	bool b32;
	bool forked;
	bool traced;
	int line;
	long result;
};

/* What arguments point to. Its start is left to b32.c. */
#define CALL_MEMORY_RESERVED	256
#define CALL_MEMORY_WORDS	131072
extern __u64 call_memory[CALL_MEMORY_WORDS];

void call_parse(char *line, struct call *call);
void call_release_all(void);

/* b32.c */
void b32_setup(void);
long b32_call(long nr, const long args[6]);

/* spawn.c */
pid_t spawn(pid_t pid, __u64 flags, void *stack, size_t size, void (*run)(void));
void spawn_setup(void);
void set_priority(pid_t pid, int priority);

/* worker.c */
extern pid_t worker_pid;

#define RAW(nr, ...) raw_syscall(__NR_##nr, (const long[6]) { __VA_ARGS__ })

void worker_setup(void);
void worker_start(void);
void worker_run(struct call *calls, int count, bool block);
bool worker_any_stalled(void);
void worker_wake(void);
void worker_stop(void);
void worker_guard(const char *path);
bool is_handoff(const char *record);

/* uring.c */
long uring_call(const struct call *call);
void uring_forget(void);
bool uring_works(void);

/* fixture.c */
extern int fixture_queue;

bool fixture_setup(void);
void fixture_create(bool labels);
void fixture_make(char *path);
void fixture_destroy(void);

/* attach.c */
struct options;

int attach(const char *type, const struct options *options);
int set_capabilities_by_handle(const char *path, __u32 permitted);
void overwrite(int device, const char *old, const char *new);

/* fuse.c */
extern int fuse_fd;

int fuse_mount(const char *path);
void fuse_set_capabilities(long permitted);
bool fuse_serve(bool hold);
void fuse_release(void);
void fuse_stop(void);

/* log.c */
void log_setup(void);
void log_write_to(int transcript);
void log_begin(const char *title, bool keep);
void log_note(const char *tag, long a, long b);
void log_text(const char *tag, const char *text);
void log_sync(void);
char *log_take(void);
void log_flush(void);

/* expect.c */
bool expect(char *pattern, char *records);

/* script.c */
struct options {
	const char *policy;
	const char *ext4, *xfs, *btrfs;
	bool disposable;
	bool slow;
	int transcript;
};

int script_run(char *script, const struct options *options);

#endif
