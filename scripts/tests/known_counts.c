// SPDX-License-Identifier: GPL-2.0-only
/* Code whose counts follow from arithmetic. test_plugin.py has the sums. */

#include <stdalign.h>
#include <stdio.h>
#include <x86intrin.h>

#include "marks.h"

#define REPEATS	5
#define PAGE	4096

static alignas(PAGE) char memory[64 * PAGE];

/* Prints how far the TSC moved, which under -icount is in instructions. */
#define WINDOW(name, count, stride, code) ({						\
	for (int i = 0; i < REPEATS; i++) {						\
		unsigned long n = (count), ticks;					\
		char *at = memory;							\
											\
		asm volatile("rdtsc\n mov %%eax, %%r8d\n"				\
			     MARK_ASM(MARK_BEGIN) code MARK_ASM(MARK_END)		\
			     "rdtsc\n sub %%r8d, %%eax\n"				\
			     : "=&a" (ticks), "+c" (n), "+D" (at) : "S" ((long)(stride))	\
			     : "rdx", "r8", "r11", "memory", "cc");			\
		results[windows].ticks = ticks;						\
		results[windows++].label = (name);					\
	}										\
})

#define WALK(access)	"1: " access "\n add %%rsi, %%rdi\n dec %%rcx\n jnz 1b\n"
#define LOAD		"mov (%%rdi), %%rax"

int main(void)
{
	static struct {
		const char *label;
		unsigned long ticks;
	} results[100];
	int windows = 0;

	MARK(MARK_ARM);
	WINDOW("empty", 0, 0, "");
	WINDOW("odd", 100, 0, "1: test $1, %%cl\n jz 2f\n nop\n 2: dec %%rcx\n jnz 1b\n");
	WINDOW("calls", 0, 0,
	       "call 1f\n lea 2f(%%rip), %%rax\n notrack jmp *%%rax\n 1: ret\n 2:\n");
	WINDOW("rep", 10, 0, "rep stosb\n");
	WINDOW("8 in a set", 8, PAGE, WALK(LOAD));
	WINDOW("9 in a set", 9, PAGE, WALK(LOAD));
	WINDOW("13 in a set", 13, PAGE, WALK(LOAD));
	WINDOW("13 in 13 sets", 13, PAGE + 64, WALK(LOAD));
	WINDOW("9 across two sets", 9, PAGE, WALK("mov 60(%%rdi), %%rax"));
	WINDOW("9 updated", 9, PAGE, WALK("incq (%%rdi)"));
	WINDOW("hot line", 9, PAGE, "mov %%rdi, %%rdx\n" WALK(LOAD "\n mov (%%rdx), %%rax"));
	WINDOW("getpid", 0, 0, "mov $39, %%eax\n syscall\n");

	for (int i = 0; i < windows; i++)
		printf("%s\t%lu\n", results[i].label, results[i].ticks);
	return 0;
}
