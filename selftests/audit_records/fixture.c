// SPDX-License-Identifier: GPL-2.0
/* The files that each case starts with. A new tmpfs gives them the same inode numbers. */
#include "records.h"

#include <linux/elf.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#define LOAD_ADDRESS	0x10000
#define CODE_BYTES	(sizeof(CODE64) - 1)

/* More inodes than two boots of a guest differ by, and a multiple of the hash's size. */
#define BOOT_INODES	8192
#define CASE_INODES	32

int fixture_queue = -1;

/* Before Linux 5.9, every tmpfs takes its inode numbers from the counter that pipes use. */
static bool shared_counter;

static const struct node {
	const char *path;
	mode_t mode;
	uid_t owner;
	const char *label;
} nodes[] = {
	{ "d", S_IFDIR | 0777 },
	{ "d/f", S_IFREG | 0666 },
	{ "d/g", S_IFREG | 0644, 1000, "user_u:object_r:data_t:s1" },
	{ "d/sub", S_IFDIR | 0777, 1000 },
	{ "d/sub/f", S_IFREG | 0666 },
	{ "d/private", S_IFREG | 0600, 1001 },
	{ "d/secret", S_IFREG | 0666, 0, "system_u:object_r:secret_t:s0" },
	{ "e", S_IFDIR | 01777 },
	{ "e/f", S_IFREG | 0666, 1000 },
	{ "e/null", S_IFCHR | 0666 },
	{ "empty", S_IFDIR | 0777 },
	{ "opt", S_IFDIR | 0777 },
	{ "bin", S_IFDIR | 0755 },
};

#define PROGRAM(bits, file_t, segment_t, flags)					\
static const struct {								\
	file_t file;								\
	segment_t segment;							\
} headers##bits = {								\
	.file = ELF_FILE(bits, LOAD_ADDRESS + sizeof(headers##bits), flags),	\
	.segment = {								\
		.p_type = PT_LOAD,						\
		.p_flags = PF_R | PF_X,						\
		.p_vaddr = LOAD_ADDRESS,					\
		.p_filesz = sizeof(headers##bits) + CODE_BYTES,			\
		.p_memsz = sizeof(headers##bits) + CODE_BYTES,			\
	},									\
}

PROGRAM(64, struct elf64_hdr, struct elf64_phdr, 0);
PROGRAM(32, struct elf32_hdr, struct elf32_phdr, ELF_FLAGS32);

static void write_program(const char *path, const void *headers, size_t size, const void *code)
{
	int fd = check(creat(path, 0755), path);

	check(write(fd, headers, size), path);
	check(write(fd, code, CODE_BYTES), path);
	close(fd);
}

static void round_inode_counter(ino_t multiple)
{
	struct stat st;
	int ends[2];

	do {
		check(pipe(ends), "pipe");
		check(fstat(ends[0], &st), "pipe");
		close(ends[0]);
		close(ends[1]);
	} while (st.st_ino % multiple);
}

/* Returns whether each tmpfs counts its inodes from 1. */
bool fixture_setup(void)
{
	struct stat root;

	check(mount("fixture", ROOT, "tmpfs", 0, NULL), "mounting " ROOT);
	check(stat(ROOT, &root), ROOT);
	fixture_destroy();
	shared_counter = root.st_ino != 1;
	if (shared_counter)
		round_inode_counter(BOOT_INODES);
	return !shared_counter;
}

void fixture_create(bool labels)
{
	struct stat root;

	if (shared_counter)
		round_inode_counter(CASE_INODES);
	/* An inline io_uring lookup fails with EAGAIN if a tick has made an atime due. */
	check(mount("fixture", ROOT, "tmpfs", MS_NOATIME, "mode=0777"), "mounting " ROOT);
	check(chdir(ROOT), ROOT);
	check(stat(ROOT, &root), ROOT);
	log_note("fixture", major(root.st_dev), minor(root.st_dev));
	for (const struct node *n = nodes; n < nodes + ARRAY_SIZE(nodes); n++) {
		if (S_ISDIR(n->mode))
			check(mkdir(n->path, n->mode), n->path);
		else
			check(mknod(n->path, n->mode, makedev(1, 3)), n->path);
		if (n->owner)
			check(chown(n->path, n->owner, n->owner), n->path);
		if (n->label && labels)
			check(setxattr(n->path, "security.selinux", n->label, strlen(n->label), 0),
			      n->path);
	}
	check(link("d/f", "e/hard"), "e/hard");
	check(symlink("../d/f", "e/soft"), "e/soft");
	check(lchown("e/soft", 1001, 1001), "e/soft");
	write_program("bin/b64", &headers64, sizeof(headers64), CODE64);
	write_program("bin/b32", &headers32, sizeof(headers32), CODE32);
	check(mkfifo(GATE, 0666), GATE);
}

/* Unless path exists, create it as a program, with the directories above it. */
void fixture_make(char *path)
{
	unescape(path);
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	if (!mknod(path, S_IFREG | 0755, 0))
		write_program(path, &headers64, sizeof(headers64), CODE64);
}

void fixture_destroy(void)
{
	fuse_stop();
	check(chdir("/"), "/");
	check(umount2(ROOT, MNT_DETACH), "unmounting " ROOT);
}
