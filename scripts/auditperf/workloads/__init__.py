"""What audit costs a whole program: measured in guests, or estimated from its syscalls."""
