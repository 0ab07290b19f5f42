// SPDX-License-Identifier: GPL-2.0
/* Errors, files and words. */
#include "records.h"

#include <stdarg.h>

const char *current_line;

void die(const char *format, ...)
{
	va_list args;

	fflush(stdout);
	fputs("audit_records: error: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	if (current_line)
		fprintf(stderr, ", at: %s", current_line);
	fputc('\n', stderr);
	_exit(1);
}

long check(long result, const char *what)
{
	if (result < 0)
		die("%s: %s", what, strerror(errno));
	return result;
}

int private_fd(int fd, const char *what)
{
	int moved = check(fcntl(check(fd, what), F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD), what);

	close(fd);
	return moved;
}

char *read_file(const char *path, size_t *size)
{
	int fd = check(open(path, O_RDONLY), path);
	size_t used = 0, room = 0;
	char *data = NULL;
	long got;

	do {
		if (used == room) {
			room = room * 2 + 4096;
			data = realloc(data, room + 1);
			if (!data)
				die("%s: out of memory", path);
		}
		got = check(read(fd, data + used, room - used), path);
		used += got;
	} while (got);
	close(fd);
	data[used] = '\0';
	if (size)
		*size = used;
	return data;
}

int write_file(const char *path, const void *data, size_t size)
{
	int fd = open(path, O_WRONLY);
	int err;

	if (fd < 0)
		return -errno;
	err = write(fd, data, size) < 0 ? -errno : 0;
	close(fd);
	return err;
}

/* Cut the next word off *line. At the end of the line it is empty. */
char *next_word(char **line)
{
	char *word = *line, *end = word;

	while (*end && *end != ' ')
		end++;
	while (*end == ' ')
		*end++ = '\0';
	*line = end;
	return word;
}

bool take_word(char **line, const char *word)
{
	const char *at = *line;

	while (*word && *word == *at) {
		word++;
		at++;
	}
	if (*word || (*at && *at != ' '))
		return false;
	next_word(line);
	return true;
}

const struct name *find_name(const struct name *table, const char *name)
{
	for (; table->name; table++)
		if (table->name[0] == name[0] && !strcmp(table->name, name))
			return table;
	return NULL;
}

const char *name_of(const struct name *table, long value)
{
	while (table->name && table->value != value)
		table++;
	return table->name;
}

/* A string in a script has %XX for any byte that would end it. */
void unescape(char *text)
{
	char *to = text;

	for (; *text; text++) {
		if (text[0] == '%' && text[1] && text[2]) {
			char digits[] = { text[1], text[2], '\0' };

			*to++ = strtol(digits, NULL, 16);
			text += 2;
		} else {
			*to++ = *text;
		}
	}
	*to = '\0';
}

void print_escaped(const char *text, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		unsigned char c = text[i];

		printf(c <= ' ' || c > '~' || strchr("%\"=&", c) ? "%%%02X" : "%c", c);
	}
}
