// SPDX-License-Identifier: GPL-2.0
/* The names that a script may use for numbers. */
#include "records.h"

#include <sys/ipc.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/timex.h>
#include <linux/io_uring.h>

#define NAME(x) { #x, x }
#define TYPE(x) { #x, AUDIT_##x }

/* Sorted. No one header has both columns. x86-64 has no socketcall. */
static const struct syscall {
	const char *name;
	short b64, b32;
} syscalls[] = {
	{ "access", 21, 33 },
	{ "adjtimex", 159, 124 },
	{ "bind", 49, 361 },
	{ "bpf", 321, 357 },
	{ "capset", 126, 185 },
	{ "chdir", 80, 12 },
	{ "chmod", 90, 15 },
	{ "chown", 92, 182 },
	{ "chroot", 161, 61 },
	{ "clone3", 435, 435 },
	{ "close", 3, 6 },
	{ "connect", 42, 362 },
	{ "creat", 85, 8 },
	{ "delete_module", 176, 129 },
	{ "execve", 59, 11 },
	{ "execveat", 322, 358 },
	{ "exit", 60, 1 },
	{ "exit_group", 231, 252 },
	{ "fchdir", 81, 133 },
	{ "fchmod", 91, 94 },
	{ "fchown", 93, 95 },
	{ "finit_module", 313, 350 },
	{ "fremovexattr", 199, 237 },
	{ "fsetxattr", 190, 228 },
	{ "ftruncate", 77, 93 },
	{ "getpid", 39, 20 },
	{ "getppid", 110, 64 },
	{ "getuid", 102, 24 },
	{ "getxattr", 191, 229 },
	{ "io_uring_enter", 426, 426 },
	{ "kill", 62, 37 },
	{ "link", 86, 9 },
	{ "linkat", 265, 303 },
	{ "lstat", 6, 107 },
	{ "mkdir", 83, 39 },
	{ "mkdirat", 258, 296 },
	{ "mknod", 133, 14 },
	{ "mmap", 9, 90 },
	{ "mount", 165, 21 },
	{ "mq_open", 240, 277 },
	{ "mq_unlink", 241, 278 },
	{ "msgctl", 71, 402 },
	{ "open", 2, 5 },
	{ "openat", 257, 295 },
	{ "openat2", 437, 437 },
	{ "personality", 135, 136 },
	{ "pipe", 22, 42 },
	{ "pivot_root", 155, 217 },
	{ "read", 0, 3 },
	{ "readlink", 89, 85 },
	{ "readv", 19, 145 },
	{ "removexattr", 197, 235 },
	{ "rename", 82, 38 },
	{ "renameat", 264, 302 },
	{ "rmdir", 84, 40 },
	{ "seccomp", 317, 354 },
	{ "sendto", 44, 369 },
	{ "setfsgid", 123, 139 },
	{ "setfsuid", 122, 138 },
	{ "setgroups", 116, 81 },
	{ "setns", 308, 346 },
	{ "setresgid", 119, 170 },
	{ "setresuid", 117, 164 },
	{ "setxattr", 188, 226 },
	{ "socket", 41, 359 },
	{ "socketcall", 102, 102 },
	{ "socketpair", 53, 360 },
	{ "stat", 4, 106 },
	{ "swapoff", 168, 115 },
	{ "symlink", 88, 83 },
	{ "tkill", 200, 238 },
	{ "truncate", 76, 92 },
	{ "umount2", 166, 52 },
	{ "unlink", 87, 10 },
	{ "unlinkat", 263, 301 },
	{ "unshare", 272, 310 },
	{ "wait4", 61, 114 },
	{ "write", 1, 4 },
	{ "writev", 20, 146 },
};

static const struct name uring_ops[] = {
	{ "openat", IORING_OP_OPENAT },
	{ "openat2", IORING_OP_OPENAT2 },
	{ "close", IORING_OP_CLOSE },
	{ "connect", IORING_OP_CONNECT },
	{ "renameat", 35 },
	{ "unlinkat", 36 },
	{ "mkdirat", 37 },
	{ "fsetxattr", 41 },
	{ }
};

static const struct name constants[] = {
	{ "cwd", AT_FDCWD },
	{ "b64", AUDIT_ARCH_X86_64 },
	{ "b32", AUDIT_ARCH_I386 },
	{ "unset", UINT32_MAX },
	{ "file", S_IFREG },
	{ "dir", S_IFDIR },
	{ "link", S_IFLNK },
	{ "character", S_IFCHR },
	{ "fifo", S_IFIFO },
	NAME(O_RDONLY),
	NAME(O_WRONLY),
	NAME(O_RDWR),
	NAME(O_CREAT),
	NAME(O_EXCL),
	NAME(O_TRUNC),
	NAME(O_PATH),
	NAME(O_NOFOLLOW),
	NAME(O_TMPFILE),
	NAME(AT_REMOVEDIR),
	NAME(AF_UNIX),
	NAME(AF_INET),
	NAME(SOCK_STREAM),
	NAME(SOCK_DGRAM),
	NAME(IPC_SET),
	NAME(IPC_STAT),
	NAME(MS_BIND),
	NAME(MS_REC),
	NAME(MNT_DETACH),
	NAME(CLONE_FS),
	NAME(CLONE_NEWNS),
	NAME(CLONE_NEWUSER),
	NAME(ADJ_SETOFFSET),
	NAME(ADJ_FREQUENCY),
	NAME(EACCES),
	NAME(EBADF),
	NAME(EEXIST),
	NAME(EIO),
	NAME(ENOENT),
	NAME(EPERM),
	{ }
};

const struct name record_types[] = {
	TYPE(SYSCALL),
	TYPE(PATH),
	TYPE(CWD),
	TYPE(PROCTITLE),
	TYPE(EOE),
	TYPE(CONFIG_CHANGE),
	TYPE(AVC),
	TYPE(SOCKADDR),
	TYPE(SOCKETCALL),
	TYPE(EXECVE),
	TYPE(IPC),
	TYPE(IPC_SET_PERM),
	TYPE(OBJ_PID),
	TYPE(FD_PAIR),
	TYPE(MMAP),
	TYPE(MQ_OPEN),
	TYPE(CAPSET),
	TYPE(BPRM_FCAPS),
	TYPE(SECCOMP),
	TYPE(LOGIN),
	TYPE(USER),
	TYPE(ANOM_LINK),
	TYPE(FANOTIFY),
	TYPE(BPF),
	TYPE(KERN_MODULE),
	TYPE(TIME_INJOFFSET),
	TYPE(TIME_ADJNTPVAL),
	TYPE(MAC_POLICY_LOAD),
	TYPE(SELINUX_ERR),
	{ "URINGOP", 1336 },
	{ "OPENAT2", 1337 },
	{ }
};

static long term(const char *text)
{
	const struct name *name;
	char *end;
	long value;

	if (*text == '-')
		return -term(text + 1);
	if (*text >= '0' && *text <= '9') {
		value = strtoul(text, &end, 0);
		if (*end)
			die("%s is not a number", text);
		return value;
	}
	name = find_name(constants, text) ?: find_name(record_types, text);
	if (!name)
		die("unknown name '%s'", text);
	return name->value;
}

/* Numbers and names, joined by |. */
long number(char *text)
{
	long value = 0;

	while (text)
		value |= term(strsep(&text, "|"));
	return value;
}

static int compare_syscall(const void *name, const void *entry)
{
	return strcmp(name, ((const struct syscall *)entry)->name);
}

long syscall_number(const char *name, bool b32)
{
	const struct syscall *found;

	if (*name < 'a')
		return term(name);
	found = bsearch(name, syscalls, ARRAY_SIZE(syscalls), sizeof(*found), compare_syscall);
	if (!found)
		die("unknown syscall '%s'; give its number", name);
	return b32 ? found->b32 : found->b64;
}

long uring_number(const char *name)
{
	const struct name *op = find_name(uring_ops, name);

	return op ? op->value : term(name);
}
