// SPDX-License-Identifier: GPL-2.0-only
/* The program that the call "exec" runs in a guest. Its only syscall is its exit. */

#include <asm/unistd.h>

void _start(void)
{
#ifdef __aarch64__
	asm volatile("mov x0, 0; mov x8, %0; svc 0" : : "i" (__NR_exit_group));
#else
	asm volatile("syscall" : : "a" (__NR_exit_group), "D" (0));
#endif
}
