/* The floor under any accounting by statement: query ids, and hooks that only call through. */
#include "postgres.h"

/* Their headers may be missing, and are needed only for a struct that is not used here. */
#undef ENABLE_GSS
#undef USE_OPENSSL

#include "access/xact.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "libpq/libpq.h"
#include "optimizer/planner.h"
#include "parser/analyze.h"
#include "tcop/utility.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM >= 190000
#define SINCE_19(...) __VA_ARGS__
#else
#define SINCE_19(...)
#endif

void		_PG_init(void);

static void
after_analysis(ParseState *state, Query *query, SINCE_19(const) JumbleState *jumble)
{
}

static PlannedStmt *
plan(Query *query, const char *text, int options, ParamListInfo parameters SINCE_19(, ExplainState *explain))
{
	return standard_planner(query, text, options, parameters SINCE_19(, explain));
}

static void
start(QueryDesc *query, int flags)
{
	standard_ExecutorStart(query, flags);
}

#if PG_VERSION_NUM >= 180000
static void
run(QueryDesc *query, ScanDirection direction, uint64 count)
{
	standard_ExecutorRun(query, direction, count);
}
#else
static void
run(QueryDesc *query, ScanDirection direction, uint64 count, bool once)
{
	standard_ExecutorRun(query, direction, count, once);
}
#endif

static void
end(QueryDesc *query)
{
	standard_ExecutorEnd(query);
}

static void
on_transaction(XactEvent event, void *argument)
{
}

static void
on_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *argument)
{
}

static void
utility(PlannedStmt *statement, const char *text, bool read_only, ProcessUtilityContext context,
		ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination, QueryCompletion *completion)
{
	standard_ProcessUtility(statement, text, read_only, context, parameters, environment, destination, completion);
}

static void
on_log(ErrorData *error)
{
}

static const PQcommMethods *core_methods;

static int
put(char kind, const char *body, size_t length)
{
	return core_methods->putmessage(kind, body, length);
}

void
_PG_init(void)
{
	static PQcommMethods methods;

	EnableQueryId();
	post_parse_analyze_hook = after_analysis;
	planner_hook = plan;
	ExecutorStart_hook = start;
	ExecutorRun_hook = run;
	ExecutorEnd_hook = end;
	ProcessUtility_hook = utility;
	emit_log_hook = on_log;
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
	core_methods = PqCommMethods;
	methods = *core_methods;
	methods.putmessage = put;
	PqCommMethods = &methods;
}
