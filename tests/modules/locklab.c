/* Holds up a waiter's check for deadlocks, as a thousand other waiters' checks do. */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "fmgr.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/wait_event.h"

PG_MODULE_MAGIC;

/* Tells of its steps by files in the data directory, since a query might need the lock that it holds. */
PG_FUNCTION_INFO_V1(stall_deadlock_check);
Datum
stall_deadlock_check(PG_FUNCTION_ARGS)
{
	volatile PGPROC *waiter = BackendPidGetProc(PG_GETARG_INT32(0));

	LWLockAcquire(LockHashPartitionLockByIndex(0), LW_SHARED);
	close(creat("holding", 0600));
	while ((waiter->wait_event_info & 0xff000000) != PG_WAIT_LWLOCK)
		pg_usleep(1000);
	close(creat("stalled", 0600));
	while (unlink("release") != 0)
		pg_usleep(1000);
	LWLockRelease(LockHashPartitionLockByIndex(0));
	PG_RETURN_VOID();
}
