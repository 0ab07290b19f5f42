// SPDX-License-Identifier: GPL-2.0-only
/* The program that the call "exec" runs in a guest. Its only syscall is its exit. */

#include <asm/unistd.h>

void _start(void)
{
	asm volatile("syscall" : : "a" (__NR_exit_group), "D" (0));
}
