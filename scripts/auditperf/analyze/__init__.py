"""Why a syscall costs what it does: layout, generated code, counts and allocation skew."""
