// SPDX-License-Identifier: GPL-2.0-only
/*
 * with_syslog COMMAND...: print what COMMAND sends to stderr or to syslog, in
 * order. Which of the two `auditctl -R` complains to depends on its version.
 * For guests only: it takes over /dev/log while COMMAND runs.
 */

#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct sockaddr_un address = { AF_UNIX, "/dev/log" };

/* A lone NUL ends the messages. */
static int relay(int fd)
{
	static char text[16384];
	ssize_t n;

	while ((n = recv(fd, text, sizeof(text) - 1, 0)) >= 0) {
		char *tag;

		if (n == 1 && !text[0])
			return 0;
		text[n] = 0;
		tag = text[0] == '<' ? strstr(text, ": ") : NULL;
		if (tag)
			puts(tag + 2);
		else
			fputs(text, stdout);
	}
	err(1, "recv");
}

static pid_t start(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	return pid;
}

int main(int argc, char **argv)
{
	int server = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int client = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const struct sockaddr *name = (const void *)&address;
	int status;
	pid_t pid;

	if (argc < 2)
		errx(2, "usage: with_syslog COMMAND...");
	if (bind(server, name, sizeof(address)) || connect(client, name, sizeof(address)))
		err(1, "%s", address.sun_path);

	if (!start())
		return relay(server);
	pid = start();
	if (!pid) {
		dup2(client, STDERR_FILENO);
		execvp(argv[1], argv + 1);
		err(127, "%s", argv[1]);
	}
	waitpid(pid, &status, 0);
	send(client, "", 1, 0);
	wait(NULL);
	unlink(address.sun_path);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
