"""Drivers for real instruments, and the bench-file templates that use them."""
