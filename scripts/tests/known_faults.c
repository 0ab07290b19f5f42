// SPDX-License-Identifier: GPL-2.0
/*
 * Stands in for audit_bench under perf-stat.sh, and leaves audit alone. Its Nth repeat
 * takes N * N * PAGES page faults while perf counts, and many more before and after.
 */
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGES	100
#define PAGE	4096

static void fault(long pages)
{
	char *memory = mmap(NULL, pages * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert(memory != MAP_FAILED);
	madvise(memory, pages * PAGE, MADV_NOHUGEPAGE);
	while (pages--)
		memory[pages * PAGE] = 1;
}

static void tell(int control, int ack, const char *command)
{
	char reply[sizeof("ack\n")];

	assert(write(control, command, strlen(command)) > 0);
	assert(read(ack, reply, sizeof(reply)) > 0);
}

int main(int argc, char **argv)
{
	char *fifos = NULL;
	FILE *json = NULL;
	int repeat = 1, i;

	for (i = 1; i + 1 < argc; i++) {
		if (!strcmp(argv[i], "--json"))
			json = fopen(argv[i + 1], "a+");
		if (!strcmp(argv[i], "--perf-control"))
			fifos = argv[i + 1];
	}
	assert(json);
	while ((i = fgetc(json)) != EOF)
		repeat += i == '\n';

	if (fifos) {
		int control = open(strsep(&fifos, ","), O_RDWR), ack = open(fifos, O_RDWR);

		fault(5 * PAGES);
		tell(control, ack, "enable\n");
		fault(repeat * repeat * PAGES);
		tell(control, ack, "disable\n");
		fault(5 * PAGES);
	}
	puts("# Linux 0, 2 runs of 50 calls");
	fputs("{\"format\":1,\"syscall\":\"getpid\",\"method\":\"syscall\",", json);
	fputs("\"iterations\":50,\"ns\":[510,510],\"clock_ns\":[10,10],", json);
	fputs("\"context\":true,\"proven\":true,\"loginuid\":0,", json);
	fputs("\"rules\":{\"total\":0,\"exit\":0,\"covering\":0}}\n", json);
	return fclose(json);
}
