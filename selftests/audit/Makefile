# SPDX-License-Identifier: GPL-2.0
CFLAGS += -O2 -Wall $(KHDR_INCLUDES)

TEST_GEN_PROGS := audit_bench

include ../lib.mk

# Older versions of lib.mk pass every prerequisite to the compiler.
$(OUTPUT)/audit_bench: $(wildcard *.c *.h)
	$(CC) $(CFLAGS) $(CPPFLAGS) $(LDFLAGS) $(filter %.c,$^) $(LDLIBS) -o $@
