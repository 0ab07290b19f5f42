// SPDX-License-Identifier: GPL-2.0
/* Makes 32-bit calls. The worker does this, so b32_call() avoids libc. */
#include "records.h"

#ifdef __x86_64__

void b32_setup(void)
{
}

long b32_call(long nr, const long args[6])
{
	asm volatile("int $0x80"
		     : "+a"(nr)
		     : "b"(args[0]), "c"(args[1]), "d"(args[2]), "S"(args[3]), "D"(args[4])
		     : "r8", "r9", "r10", "r11", "memory");
	return (int)nr;
}

#else

#include <assert.h>
#include <sys/mman.h>
#include <linux/elf.h>

/*
 * The caller becomes a 32-bit program, which makes the call and exits with its
 * result. That program's file is the memory that holds the calls' arguments, so
 * it finds them at the same addresses.
 */
struct program {
	struct elf32_hdr file;
	struct elf32_phdr segment;
	__u32 code[5];
	__u32 args[6];
	__u32 nr;
};

static struct program * const program = (struct program *)call_memory;
static int program_fd;

static_assert(sizeof(struct program) <= CALL_MEMORY_RESERVED, "the program is too long");

void b32_setup(void)
{
	program_fd = private_fd(memfd_create("b32", MFD_CLOEXEC), "memfd_create");
	check(ftruncate(program_fd, sizeof(call_memory)), "ftruncate");
	check((long)mmap(program, sizeof(call_memory), PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_FIXED, program_fd, 0), "mmap");
	*program = (struct program){
		.file = ELF_FILE(32, (uintptr_t)program->code, ELF_FLAGS32),
		.segment = {
			.p_type = PT_LOAD,
			.p_flags = PF_R | PF_W | PF_X,
			.p_vaddr = (uintptr_t)program,
			.p_filesz = sizeof(call_memory),
			.p_memsz = sizeof(call_memory),
		},
		.code = {
			0xe28f800c,	/* adr r8, args */
			0xe89800bf,	/* ldm r8, {r0-r5, r7} */
			0xef000000,	/* svc 0 */
			0xe3a070f8,	/* mov r7, exit_group */
			0xef000000,	/* svc 0 */
		},
	};
}

long b32_call(long nr, const long args[6])
{
	static const char * const argv[] = { "b32", NULL };

	for (size_t i = 0; i < ARRAY_SIZE(program->args); i++)
		program->args[i] = args[i];
	program->nr = nr;
	RAW(execveat, program_fd, (long)"", (long)argv, 0, AT_EMPTY_PATH);
	return RAW(exit_group, -ENOEXEC);
}

#endif
