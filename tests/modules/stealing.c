/* For LD_PRELOAD: while the file "proc_stat" exists, it takes the place of /proc/stat. No test can make a hypervisor steal time. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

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
	if (strcmp(path, "/proc/stat") == 0 && access("proc_stat", F_OK) == 0)
		path = "proc_stat";
	return next(path, flags, mode);
}
