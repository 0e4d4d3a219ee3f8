/* For LD_PRELOAD: a flush does nothing, and takes 50 ms while the file "slow_disk" exists. */
#include <unistd.h>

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
