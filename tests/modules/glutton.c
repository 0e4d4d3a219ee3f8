/* Leaves malloc nothing to give, in this process and for good. */
#include "postgres.h"

#include <sys/resource.h>

#include "fmgr.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(eat_memory);

Datum
eat_memory(PG_FUNCTION_ARGS)
{
	/* Linux takes a limit of 0 for none. */
	struct rlimit limit = {1, 1};
	void	   *volatile block;

	if (setrlimit(RLIMIT_DATA, &limit) != 0)
		elog(ERROR, "could not limit memory: %m");
	/* Freed blocks are kept by size, so every small size needs asking for. */
	for (size_t size = 4096; size > 0; size -= 8)
		do
			block = malloc(size);
		while (block != NULL);
	PG_RETURN_VOID();
}
