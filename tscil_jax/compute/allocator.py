"""Hands back memory that the C library would keep after loading weights or compiling."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Does that on glibc, where it is some hundred megabytes, and elsewhere nothing."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
