/* Waits made to order, from a library with wait-event stores of its own. */
#include "postgres.h"

#include <fcntl.h>
#include <link.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "fmgr.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

PG_MODULE_MAGIC;

static double
nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static inline void
empty_wait(uint32 event)
{
	pgstat_report_wait_start(event);
	pgstat_report_wait_end();
}

/* Returns nanoseconds a wait. */
PG_FUNCTION_INFO_V1(lab_waits);
Datum
lab_waits(PG_FUNCTION_ARGS)
{
	uint32		event = PG_GETARG_INT64(0);
	int64		count = PG_GETARG_INT64(1);
	double		start = nanoseconds();

	for (int64 i = 0; i < count; i++)
		empty_wait(event);
	PG_RETURN_FLOAT8((nanoseconds() - start) / count);
}

/* The same for waits that look like those of the process with that pid, at the end of its queue. */
PG_FUNCTION_INFO_V1(lab_lock_waits);
Datum
lab_lock_waits(PG_FUNCTION_ARGS)
{
	PGPROC	   *waiter = BackendPidGetProc(PG_GETARG_INT32(0));
	int			count = PG_GETARG_INT32(1);
	double		start = nanoseconds();

	for (int i = 0; i < count; i++)
	{
		MyProc->waitLock = waiter->waitLock;
		MyProc->waitLockMode = waiter->waitLockMode;
		pgstat_report_wait_start(PG_WAIT_LOCK | LOCKTAG_RELATION);
		MyProc->waitLock = NULL;
		pgstat_report_wait_end();
	}
	PG_RETURN_FLOAT8((nanoseconds() - start) / count);
}

/* Uses so many more milliseconds of a core, and returns the microseconds that the process has used in all. */
PG_FUNCTION_INFO_V1(lab_burn);
Datum
lab_burn(PG_FUNCTION_ARGS)
{
	int64		first = -1,
				used;

	do
	{
		struct rusage usage;

		getrusage(RUSAGE_SELF, &usage);
		used = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000L + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
		first = first < 0 ? used : first;
	} while (used - first < PG_GETARG_INT32(0) * 1000L);
	PG_RETURN_INT64(used);
}

/* lab_waits under a hardware watchpoint that only counts. Returns -1 if the kernel allows none. */
PG_FUNCTION_INFO_V1(lab_watched_waits);
Datum
lab_watched_waits(PG_FUNCTION_ARGS)
{
	struct perf_event_attr watch = {
		.type = PERF_TYPE_BREAKPOINT, .size = sizeof(watch), .exclude_kernel = 1, .exclude_hv = 1,
		.bp_type = HW_BREAKPOINT_W, .bp_addr = (uintptr_t) &MyProc->wait_event_info, .bp_len = HW_BREAKPOINT_LEN_4
	};
	int			watchpoint = syscall(SYS_perf_event_open, &watch, 0, -1, -1, 0);
	Datum		result;

	if (watchpoint < 0)
		PG_RETURN_FLOAT8(-1);
	result = lab_waits(fcinfo);
	close(watchpoint);
	return result;
}

/*
 * Spins through that many waits of that many microseconds, with a random pause of nine times
 * that on average before each. Returns the microseconds that the waits really took.
 */
PG_FUNCTION_INFO_V1(lab_timed_waits);
Datum
lab_timed_waits(PG_FUNCTION_ARGS)
{
	double		length = PG_GETARG_INT32(2) * 1e3;
	double		total = 0;

	for (int i = 0; i < PG_GETARG_INT32(1); i++)
	{
		double		start = nanoseconds() + 18 * length * drand48();
		double		now;

		while (nanoseconds() < start)
			continue;
		pgstat_report_wait_start(PG_GETARG_INT64(0));
		for (start = nanoseconds(); (now = nanoseconds()) < start + length;)
			continue;
		pgstat_report_wait_end();
		total += now - start;
	}
	PG_RETURN_FLOAT8(total / 1e3);
}

/* Makes that many waits, which mark the statement that calls it. Returns its argument. */
PG_FUNCTION_INFO_V1(lab_mark);
Datum
lab_mark(PG_FUNCTION_ARGS)
{
	for (int i = 0; i < PG_GETARG_INT32(0); i++)
		empty_wait(PG_WAIT_EXTENSION);
	PG_RETURN_INT32(PG_GETARG_INT32(0));
}

/* Returns nanoseconds for two readings of the cycle counter, or else of the monotonic clock. */
PG_FUNCTION_INFO_V1(lab_clock_pairs);
Datum
lab_clock_pairs(PG_FUNCTION_ARGS)
{
	int64		count = PG_GETARG_INT64(1);
	double		start = nanoseconds();
	struct timespec now;

	if (PG_GETARG_BOOL(0))
		for (int64 i = 0; i < 2 * count; i++)
#ifdef __aarch64__
			__asm__ volatile("mrs x0, cntvct_el0" ::: "x0");
#else
			__builtin_ia32_rdtsc();
#endif
	else
		for (int64 i = 0; i < 2 * count; i++)
			clock_gettime(CLOCK_MONOTONIC, &now);
	PG_RETURN_FLOAT8((nanoseconds() - start) / count);
}

/* Whether errno is the same after a wait as before it. */
PG_FUNCTION_INFO_V1(lab_keeps_errno);
Datum
lab_keeps_errno(PG_FUNCTION_ARGS)
{
	volatile int *error = &errno;

	*error = EDOM;
	empty_wait(PG_GETARG_INT64(0));
	PG_RETURN_BOOL(*error == EDOM);
}

/* Opens a wait and leaves it open. */
PG_FUNCTION_INFO_V1(lab_start_wait);
Datum
lab_start_wait(PG_FUNCTION_ARGS)
{
	pgstat_report_wait_start(PG_GETARG_INT64(0));
	PG_RETURN_VOID();
}

/* Sleeps in a wait, and jumps out of it with an error. */
PG_FUNCTION_INFO_V1(lab_fail_in_wait);
Datum
lab_fail_in_wait(PG_FUNCTION_ARGS)
{
	pgstat_report_wait_start(PG_WAIT_EXTENSION);
	pg_usleep(20000);
	elog(ERROR, "failed in mid-wait");
}

static volatile sig_atomic_t handled;
static uint32 handler_event;

static void
wait_in_handler(int number)
{
	empty_wait(handler_event);
	handled++;
}

/* Waits again and again while a signal handler does the same. Returns the loop's count and the handler's. */
PG_FUNCTION_INFO_V1(lab_signal_storm);
Datum
lab_signal_storm(PG_FUNCTION_ARGS)
{
	struct sigaction action = {.sa_handler = wait_in_handler, .sa_flags = SA_RESTART};
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
	struct itimerspec often = {{0, 50000}, {0, 50000}};
	timer_t		timer;
	int64		count = 0;

	handler_event = PG_GETARG_INT64(1);
	handled = 0;
	sigaction(SIGRTMIN, &action, NULL);
	timer_create(CLOCK_MONOTONIC, &event, &timer);
	timer_settime(timer, 0, &often, NULL);
	for (; handled < PG_GETARG_INT32(2); count++)
		empty_wait(PG_GETARG_INT64(0));
	timer_delete(timer);
	PG_RETURN_TEXT_P(cstring_to_text(psprintf(INT64_FORMAT " %d", count, (int) handled)));
}

/* Returns the event of a new tranche, whose name, before 19, only this process knows. */
PG_FUNCTION_INFO_V1(lab_new_tranche);
Datum
lab_new_tranche(PG_FUNCTION_ARGS)
{
#if PG_VERSION_NUM >= 190000
	int			tranche = LWLockNewTrancheId(text_to_cstring(PG_GETARG_TEXT_PP(0)));
#else
	int			tranche = LWLockNewTrancheId();

	LWLockRegisterTranche(tranche, strdup(text_to_cstring(PG_GETARG_TEXT_PP(0))));
#endif
	PG_RETURN_INT64(PG_WAIT_LWLOCK | tranche);
}

/* Before 17, all extensions share one event. */
PG_FUNCTION_INFO_V1(lab_new_event);
Datum
lab_new_event(PG_FUNCTION_ARGS)
{
#if PG_VERSION_NUM >= 170000
	PG_RETURN_INT64(WaitEventExtensionNew(text_to_cstring(PG_GETARG_TEXT_PP(0))));
#else
	PG_RETURN_INT64(PG_WAIT_EXTENSION);
#endif
}

/* From wherever the signal finds it, as a worker's default handler does before 19. */
static void
exit_at_once(int number)
{
	proc_exit(1);
}

PGDLLEXPORT void lab_worker_main(Datum argument);
void
lab_worker_main(Datum argument)
{
	signal(SIGTERM, exit_at_once);
	BackgroundWorkerUnblockSignals();
	pgstat_report_wait_start(PG_WAIT_EXTENSION);
	for (;;)
		if (DatumGetBool(argument))
			empty_wait(PG_WAIT_EXTENSION);
		else
			pause();
}

PGDLLEXPORT void lab_brief_worker_main(Datum argument);
void
lab_brief_worker_main(Datum argument)
{
	empty_wait(PG_WAIT_EXTENSION);
}

static BackgroundWorkerHandle *
register_worker(const char *kind, const char *function, Datum argument)
{
	BackgroundWorker worker = {
		.bgw_name = "lab worker 1",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "waitlab",
		.bgw_main_arg = argument,
		.bgw_notify_pid = MyProcPid,
	};
	BackgroundWorkerHandle *handle;

	snprintf(worker.bgw_type, sizeof(worker.bgw_type), "%s", kind);
	snprintf(worker.bgw_function_name, sizeof(worker.bgw_function_name), "%s", function);
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		elog(ERROR, "could not register a worker");
	return handle;
}

/* Starts a worker that is in one long wait, or else busy with short ones. Returns its pid. */
PG_FUNCTION_INFO_V1(lab_start_worker);
Datum
lab_start_worker(PG_FUNCTION_ARGS)
{
	pid_t		pid;

	if (WaitForBackgroundWorkerStartup(register_worker("lab worker", "lab_worker_main", PG_GETARG_DATUM(0)), &pid) != BGWH_STARTED)
		elog(ERROR, "could not start a worker");
	PG_RETURN_INT32(pid);
}

/* Runs a worker of the given kind, which waits once and exits. */
PG_FUNCTION_INFO_V1(lab_run_worker);
Datum
lab_run_worker(PG_FUNCTION_ARGS)
{
	WaitForBackgroundWorkerShutdown(register_worker(text_to_cstring(PG_GETARG_TEXT_PP(0)), "lab_brief_worker_main", 0));
	PG_RETURN_VOID();
}

/* Many systems let an ordinary user trace only descendants. */
PG_FUNCTION_INFO_V1(lab_allow_tracing);
Datum
lab_allow_tracing(PG_FUNCTION_ARGS)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	PG_RETURN_VOID();
}

static int
find_address(struct dl_phdr_info *executable, size_t size, void *offset_then_address)
{
	uintptr_t  *place = offset_then_address;

	for (const ElfW(Phdr) *segment = executable->dlpi_phdr;; segment++)
		if (segment->p_type == PT_LOAD && *place - segment->p_offset < segment->p_filesz)
		{
			*place += executable->dlpi_addr + segment->p_vaddr - segment->p_offset;
			return 1;
		}
}

/* Puts the file's own bytes back over one store of the given length, in this process. */
PG_FUNCTION_INFO_V1(lab_undo_site);
Datum
lab_undo_site(PG_FUNCTION_ARGS)
{
	uintptr_t	address = PG_GETARG_INT64(0);
	int			length = PG_GETARG_INT32(1);
	int			file = open("/proc/self/exe", O_RDONLY);
	void	   *pages;

	dl_iterate_phdr(find_address, &address);
	pages = (void *) (address & ~(uintptr_t) 4095);
	if (mprotect(pages, 8192, PROT_READ | PROT_WRITE | PROT_EXEC) != 0 ||
		pread(file, (void *) address, length, PG_GETARG_INT64(0)) != length)
		elog(ERROR, "could not restore the store: %m");
	__builtin___clear_cache((char *) address, (char *) address + length);
	close(file);
	PG_RETURN_VOID();
}
