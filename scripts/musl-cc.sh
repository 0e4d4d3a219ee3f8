#!/bin/sh
# Debian's musl-gcc does not look where the kernel's headers are.
exec musl-gcc "$@" -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu
