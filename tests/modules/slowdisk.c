/*
 * For LD_PRELOAD: a flush does nothing, and takes 50 ms while the file "slow_disk" exists. While "narrow_disk" exists, each
 * process writes 100 MB a second.
 */
#include <sys/syscall.h>
#include <unistd.h>

ssize_t
pwrite(int file, const void *bytes, size_t count, off_t offset)
{
	if (count >= 65536 && access("narrow_disk", F_OK) == 0)
		usleep(count / 100);
	return syscall(SYS_pwrite64, file, bytes, count, offset);
}

int
fdatasync(int file)
{
	if (access("slow_disk", F_OK) == 0)
		usleep(50000);
	return 0;
}

int
fsync(int file)
{
	return 0;
}
