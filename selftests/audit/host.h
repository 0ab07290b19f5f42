/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HOST_H
#define HOST_H

#include <signal.h>
#include <stdbool.h>

#define DATA_DIR	"/tmp/audit_bench.d"
#define DATA_FILE	DATA_DIR "/file"
#define MISSING_FILE	DATA_DIR "/none"

/* Set for the command of --exec, so that it can run audit_bench --live. */
#define NESTED_ENV	"AUDIT_BENCH_NESTED"

extern int audit_fd;
extern int signal_fd;
extern sigset_t original_signals;

void host_claim(bool live);
void host_make_files(void);
void host_make_watches(unsigned int rules);
void host_load(unsigned int rules);
void host_unload(unsigned int rules);
void host_enable(void);
void host_check_signals(void);
bool host_release(void);
int host_cleanup(void);

#endif
