/* SPDX-License-Identifier: GPL-2.0 */
/* What differs between x86-64 and arm64, but for names.c, b32.c and one ptrace(). */
#ifndef AUDIT_RECORDS_ARCH_H
#define AUDIT_RECORDS_ARCH_H

#if defined(__x86_64__)

#define IS_ARM64	false
#define ARCH_B64	AUDIT_ARCH_X86_64
#define ARCH_B32	AUDIT_ARCH_I386
#define ELF_MACHINE64	EM_X86_64
#define ELF_MACHINE32	EM_386
#define ELF_FLAGS32	0

/* Machine code that calls getpid() and exit_group(0). */
#define CODE64	"\xb8\x27\0\0\0\x0f\x05\xb8\xe7\0\0\0\x0f\x05"
#define CODE32	"\xb8\x14\0\0\0\xcd\x80\xb8\xfc\0\0\0\xcd\x80"

static inline long raw_syscall(long nr, const long args[6])
{
	register long r10 asm("r10") = args[3];
	register long r8 asm("r8") = args[4];
	register long r9 asm("r9") = args[5];

	asm volatile("syscall"
		     : "+a"(nr)
		     : "D"(args[0]), "S"(args[1]), "d"(args[2]), "r"(r10), "r"(r8), "r"(r9)
		     : "rcx", "r11", "memory");
	return nr;
}

/* The new task calls run(), which must not return. */
static inline long raw_clone3(void *args, size_t size, void (*run)(void))
{
	long result;

	asm volatile("xor %%r10d, %%r10d\n\t"
		     "syscall\n\t"
		     "test %%eax, %%eax\n\t"
		     "jnz 1f\n\t"
		     "and $-16, %%rsp\n\t"
		     "call *%%rbx\n"
		     "1:"
		     : "=a"(result)
		     : "0"(__NR_clone3), "D"(args), "S"(size), "d"(0), "b"(run)
		     : "rcx", "r10", "r11", "memory");
	return result;
}

/* Any task can make a 32-bit call. */
#define B32_NEEDS_CHILD	false

#elif defined(__aarch64__)

#define IS_ARM64	true
#define ARCH_B64	AUDIT_ARCH_AARCH64
#define ARCH_B32	AUDIT_ARCH_ARM
#define ELF_MACHINE64	EM_AARCH64
#define ELF_MACHINE32	EM_ARM
#define ELF_FLAGS32	0x05000000	/* EABI 5 */

/* mov x8, 172; svc 0; mov x0, 0; mov x8, 94; svc 0, and the same with r7, 20 and 248. */
#define CODE64	"\x88\x15\x80\xd2\x01\0\0\xd4\0\0\x80\xd2\xc8\x0b\x80\xd2\x01\0\0\xd4"
#define CODE32	"\x14\x70\xa0\xe3\0\0\0\xef\0\0\xa0\xe3\xf8\x70\xa0\xe3\0\0\0\xef"

static inline long raw_syscall(long nr, const long args[6])
{
	register long x0 asm("x0") = args[0];
	register long x1 asm("x1") = args[1];
	register long x2 asm("x2") = args[2];
	register long x3 asm("x3") = args[3];
	register long x4 asm("x4") = args[4];
	register long x5 asm("x5") = args[5];
	register long x8 asm("x8") = nr;

	asm volatile("svc 0"
		     : "+r"(x0)
		     : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
		     : "memory");
	return x0;
}

static inline long raw_clone3(void *args, size_t size, void (*run)(void))
{
	register long x0 asm("x0") = (long)args;
	register long x1 asm("x1") = size;
	register long x2 asm("x2") = 0;
	register long x3 asm("x3") = 0;
	register long x8 asm("x8") = __NR_clone3;

	asm volatile("svc 0\n\t"
		     "cbnz x0, 1f\n\t"
		     "mov x0, sp\n\t"
		     "and sp, x0, -16\n\t"
		     "blr %[run]\n"
		     "1:"
		     : "+r"(x0)
		     : "r"(x1), "r"(x2), "r"(x3), "r"(x8), [run] "r"(run)
		     : "memory");
	return x0;
}

/* Only a 32-bit program can make a 32-bit call. See b32.c. */
#define B32_NEEDS_CHILD	true

#endif

#endif
