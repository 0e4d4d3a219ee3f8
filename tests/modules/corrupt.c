/* Dies, having damaged shared memory as a wild pointer might. */
#include "postgres.h"

#include <signal.h>

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/shmem.h"
#include "utils/backend_status.h"

PG_MODULE_MAGIC;

/* Damages its own status, and with a size other than 0 the extension's memory, where only the pid is spared. */
PG_FUNCTION_INFO_V1(corrupt_and_die);
Datum
corrupt_and_die(PG_FUNCTION_ARGS)
{
	Size		bytes = PG_GETARG_INT64(0);
	bool		found;

	if (bytes != 0)
	{
		uint32	   *words = ShmemInitStruct("pg_waitaccum", bytes, &found);

		for (Size i = 0; i < bytes / sizeof(uint32); i++)
			if (words[i] != MyProcPid)
				words[i] = (uint32) i * 2654435762u;
	}
	MyBEEntry->st_appname = (char *) 8;
	MyBEEntry->st_activity_raw = DataDir;
	raise(SIGKILL);
	PG_RETURN_VOID();
}
