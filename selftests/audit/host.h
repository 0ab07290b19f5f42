/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HOST_H
#define HOST_H

#include <signal.h>
#include <stdbool.h>

#define MAX_DIRECTORY	256

/* Set for the command of --exec, so that it can run audit_bench --live. */
#define NESTED_ENV	"AUDIT_BENCH_NESTED"

/* An empty file, and a name beside it that does not exist. */
extern char data_file[], missing_file[];
extern int audit_fd;
extern int signal_fd;
extern sigset_t original_signals;

void host_claim(bool live);
void host_make_files(const char *parent);
void host_make_watches(unsigned int rules);
void host_load(unsigned int rules);
void host_unload(unsigned int rules);
void host_enable(void);
void host_check_signals(void);
bool host_release(void);
int host_cleanup(void);

#endif
