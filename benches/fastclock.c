/* For LD_PRELOAD: makes the monotonic clocks run much faster. ageing.rs says why. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SPEED 100000
#define NANOSECONDS 1000000000

int
clock_gettime(clockid_t clock, struct timespec *now)
{
	/* Set in the postmaster, so that all of its children agree. */
	static int64_t start;
	int64_t		nanoseconds;

	if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_RAW)
		return syscall(SYS_clock_gettime, clock, now);
	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, now);
	nanoseconds = (int64_t) now->tv_sec * NANOSECONDS + now->tv_nsec;
	if (start == 0)
		start = nanoseconds;
	nanoseconds = start + (nanoseconds - start) * SPEED;
	now->tv_sec = nanoseconds / NANOSECONDS;
	now->tv_nsec = nanoseconds % NANOSECONDS;
	return 0;
}

/* Hides the kernel's own clock_gettime, which pg_waitaccum would call in place of the one above. */
void *
dlopen(const char *name, int flags)
{
	void	   *(*next) (const char *, int) = dlsym(RTLD_NEXT, "dlopen");

	return name != NULL && strcmp(name, "linux-vdso.so.1") == 0 ? NULL : next(name, flags);
}
