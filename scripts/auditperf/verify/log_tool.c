// SPDX-License-Identifier: GPL-2.0
/*
 * What the session of log_session.sh needs and busybox lacks:
 *
 *   log_tool as ID PROGRAM ARG...	run it as that user and group
 *   log_tool set PATH NAME VALUE	set an extended attribute
 *   log_tool remove PATH NAME		remove one
 *   log_tool setcap PATH NUMBER	give a file that capability
 */
#include <endian.h>
#include <err.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static int run_as(int id, char **command)
{
	if (setgid(id) || setuid(id))
		return -1;
	return execvp(command[0], command);
}

static int set_capability(const char *path, int number)
{
	struct vfs_cap_data caps = {
		.magic_etc = htole32(VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE),
		.data[0].permitted = htole32(1U << number),
	};

	return setxattr(path, "security.capability", &caps, sizeof(caps), 0);
}

int main(int argc, char **argv)
{
	int failed;

	if (argc >= 4 && !strcmp(argv[1], "as"))
		failed = run_as(atoi(argv[2]), argv + 3);
	else if (argc == 5 && !strcmp(argv[1], "set"))
		failed = setxattr(argv[2], argv[3], argv[4], strlen(argv[4]), 0);
	else if (argc == 4 && !strcmp(argv[1], "remove"))
		failed = removexattr(argv[2], argv[3]);
	else if (argc == 4 && !strcmp(argv[1], "setcap"))
		failed = set_capability(argv[2], atoi(argv[3]));
	else
		errx(2, "usage: log_tool as|set|remove|setcap ARG...");
	if (failed)
		err(1, "%s %s", argv[1], argv[2]);
	return 0;
}
