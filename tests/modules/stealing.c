/*
 * For LD_PRELOAD. No test can make a hypervisor steal time, or keep it from that. So while the file "proc_stat" exists, it takes
 * the place of /proc/stat, and otherwise /proc/stat shows no stolen time.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Closes the file, and returns a copy without its first line, which has the sums over all cores. */
static int
without_sums(int file)
{
	static char text[1 << 16];
	ssize_t		length = read(file, text, sizeof(text));
	char	   *rest = (char *) memchr(text, '\n', length) + 1;
	int			copy = memfd_create("stat", MFD_CLOEXEC);

	close(file);
	dprintf(copy, "%.*s", (int) (text + length - rest), rest);
	lseek(copy, 0, SEEK_SET);
	return copy;
}

int
open64(const char *path, int flags,...)
{
	int			(*next) (const char *, int,...) = dlsym(RTLD_NEXT, "open64");
	va_list		rest;
	int			mode = 0;

	va_start(rest, flags);
	if (flags & O_CREAT)
		mode = va_arg(rest, int);
	va_end(rest);
	if (strcmp(path, "/proc/stat") != 0)
		return next(path, flags, mode);
	return access("proc_stat", F_OK) == 0 ? next("proc_stat", flags) : without_sums(next(path, flags));
}
