/* A utility hook that comes after start-up, keeps CHECKPOINT to itself, and can come again or leave. */
#include "postgres.h"

#include "fmgr.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"

PG_MODULE_MAGIC;

static ProcessUtility_hook_type previous;

static void
utility(PlannedStmt *statement, const char *text, bool read_only, ProcessUtilityContext context,
		ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination, QueryCompletion *completion)
{
	if (IsA(statement->utilityStmt, CheckPointStmt))
		DirectFunctionCall1(pg_sleep, Float8GetDatum(0.001));
	else
		previous(statement, text, read_only, context, parameters, environment, destination, completion);
}

PG_FUNCTION_INFO_V1(late_hook);
Datum
late_hook(PG_FUNCTION_ARGS)
{
	if (!PG_GETARG_BOOL(0))
		ProcessUtility_hook = previous;
	else if (ProcessUtility_hook != utility)
	{
		previous = ProcessUtility_hook;
		ProcessUtility_hook = utility;
	}
	PG_RETURN_VOID();
}
