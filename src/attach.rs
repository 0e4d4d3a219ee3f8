//! Rewrites the server and its preloaded libraries, once, and remembers how that went.

use std::cell::OnceCell;
use std::path::PathBuf;

use pgrx::PgSqlErrorCode;
use waitaccum_ledger::clock::{self, Calibration, Clock, Concern, Source};
use waitaccum_ledger::{Ledger, in_helper_process};
use waitaccum_patch::process::{self, Diversion, Edit, Handlers, LoadedObject};
use waitaccum_patch::{Image, Plan, Refusal, Site, WAIT_POINTER, map_file};

use crate::pg::local::Local;
use crate::pg::message::{Message, sentence};
use crate::pg::settings;
use crate::{capture, shmem};

/// Above this, timing every wait can show in a server's throughput.
const SLOW_CLOCK_NS: f64 = 250.0;

pub struct Attached {
    pub source: Source,
    pub clock: Clock,
    pub clock_cost_ns: f64,
    /// Every object that was examined at start-up and had no obstacle.
    pub objects: Vec<(PathBuf, Vec<Site>)>,
}

pub enum Inactive {
    NotPreloaded,
    Failed(&'static str),
}

static OUTCOME: Local<OnceCell<Result<Attached, String>>> = Local(OnceCell::new());

pub fn status() -> Result<&'static Attached, Inactive> {
    match OUTCOME.get() {
        None => Err(Inactive::NotPreloaded),
        Some(outcome) => outcome.as_ref().map_err(|reason| Inactive::Failed(reason)),
    }
}

/// The ledger, or an error that says why nothing is recorded.
pub fn require_ledger() -> Ledger<'static> {
    match status() {
        Ok(_) => shmem::ledger().expect("attaching makes the ledger"),
        Err(inactive) => inactive.message().raise(),
    }
}

impl Inactive {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NotPreloaded => "the library is not in shared_preload_libraries",
            Self::Failed(reason) => reason,
        }
    }

    fn message(&self) -> Message {
        Message::new(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "pg_waitaccum is not recording",
        )
        .detail(sentence(self.reason()))
        .hint(match self {
            Self::NotPreloaded => "Add pg_waitaccum to shared_preload_libraries and restart the server.",
            Self::Failed(_) => {
                "The server runs unchanged. Run pg_waitaccum_check on its executable. If that passes, \
                     look for a policy against changing code, such as MemoryDenyWriteExecute or SELinux."
            }
        })
    }
}

/// Makes the `edits` along with the rewriting. Returns false if the attempt was made before.
pub fn attempt_once(edits: fn() -> Result<Vec<Edit>, String>) -> bool {
    let is_first = OUTCOME.get().is_none();
    if is_first {
        OUTCOME.get_or_init(|| attach(edits()?));
        if let Err(inactive) = status() {
            inactive.message().warn();
        }
    }
    is_first
}

/// Libraries in this process whose stores were not rewritten: those that could not be,
/// and those that were loaded after start-up.
pub fn blind_spots(attached: &Attached) -> Vec<PathBuf> {
    let has_stores = |library: &LoadedObject| {
        let has_none = map_file(library.contents_path()).and_then(|file| {
            let image = Image::parse(&file, WAIT_POINTER)?;
            // The analysis takes memory that it cannot do without.
            Ok(in_helper_process(|| Plan::new(&image).is_ok_and(|plan| plan.sites.is_empty())))
        });
        match has_none {
            Ok(Ok(has_none)) => !has_none,
            Ok(Err(error)) => Message::new(
                PgSqlErrorCode::ERRCODE_INSUFFICIENT_RESOURCES,
                format!("could not examine a library for blind spots: {error}"),
            )
            .raise(),
            Err(refusal) => !is_bystander(library, &refusal),
        }
    };
    (process::loaded_objects().iter())
        .filter(|object| {
            !object.is_executable() && attached.objects.iter().all(|(path, _)| *path != object.path())
        })
        .filter(|library| has_stores(library))
        .map(LoadedObject::path)
        .collect()
}

/// An error means that nothing has changed: the executable is rewritten first, wholly or not at all,
/// and what follows that cannot fail.
fn attach(edits: Vec<Edit>) -> Result<Attached, String> {
    let (source, concern) = clock::choose(settings::requested_clock());
    let calibration = Calibration::begin(source);
    let handlers = capture::handlers(source);

    let loaded = process::loaded_objects();
    let executable = (loaded.iter().find(|object| object.is_executable()))
        .ok_or("the dynamic linker does not list the server's executable")?;
    let server = divert(executable, handlers, edits)
        .map_err(|refusal| format!("could not attach to \"{}\": {refusal}", executable.path().display()))?;
    Ok(complete(server, &loaded, handlers, (source, concern, calibration)))
}

/// Returns no `Result`, because the `server` is rewritten by now.
fn complete(
    server: Diverted,
    loaded: &[LoadedObject],
    handlers: Handlers,
    (source, concern, calibration): (Source, Option<Concern>, Calibration),
) -> Attached {
    let libraries = loaded.iter().filter(|object| !object.is_executable()).filter_map(|library| {
        let warn = |refusal: &String| {
            let path = library.path();
            Message::plain(format!(
                "pg_waitaccum cannot see the waits that \"{}\" reports itself",
                path.display()
            ))
            .detail(sentence(refusal))
            .warn();
        };
        divert(library, handlers, Vec::new()).inspect_err(warn).ok()
    });
    let diverted: Vec<Diverted> = [server].into_iter().chain(libraries).collect();
    let is_quick = diverted.iter().all(|object| object.is_quick);
    let objects = diverted.into_iter().map(|object| (object.path, object.sites)).collect();

    let clock = calibration.finish();
    let attached = Attached { source, clock, clock_cost_ns: clock.cost_ns(), objects };
    warn_about_clock(&attached, concern);
    if !is_quick {
        Message::plain("pg_waitaccum saves every register at each wait, which is slower")
            .detail("The machine code of its recorder or of the clock could not be shown to leave vector registers alone.")
            .hint("Use a release build of pg_waitaccum, with the default compiler flags and clock.")
            .log();
    }
    attached
}

struct Diverted {
    path: PathBuf,
    /// None for a library that does not know the pointer.
    sites: Vec<Site>,
    is_quick: bool,
}

/// After an error, `object` is as it was.
fn divert(object: &LoadedObject, handlers: Handlers, extra: Vec<Edit>) -> Result<Diverted, String> {
    let path = object.path();
    let diversion = match Diversion::new(object, WAIT_POINTER) {
        Err(refusal) if !object.is_executable() && is_bystander(object, &refusal) => {
            return Ok(Diverted { path, sites: Vec::new(), is_quick: true });
        }
        diversion => diversion.map_err(|refusal| refusal.to_string())?,
    };
    let symbol = std::ffi::CString::new(WAIT_POINTER).expect("the name has no NUL");
    // SAFETY: the name is a C string. The variable is looked up so that this library does not
    // import it, and so is never among those rewritten.
    let variable = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
    // A bug in the analysis must be a refusal, not a server that will not start.
    let rewrite = in_helper_process(|| {
        diversion.prepare(variable.cast(), handlers).map_err(|refusal| refusal.to_string())
    })
    .map_err(|error| format!("the analysis failed: {error}"))??;
    let is_quick = rewrite.is_quick;
    // SAFETY: the postmaster has one thread and never unloads a library. The handlers are made for this.
    unsafe { diversion.apply(rewrite, extra) }
        .map(|sites| Diverted { path, sites, is_quick })
        .map_err(|refusal| refusal.to_string())
}

/// Most libraries do not know the pointer.
fn is_bystander(library: &LoadedObject, refusal: &Refusal) -> bool {
    matches!(refusal, Refusal::NoSymbol(_)) || library.is_the_kernels()
}

fn warn_about_clock(attached: &Attached, concern: Option<Concern>) {
    let name = attached.source.name();
    let auto = "Set pg_waitaccum.clock to \"auto\".";
    match concern {
        Some(Concern::Absent) => {
            let requested = settings::requested_clock().map_or("", Source::name);
            Message::plain(format!(
                "clock \"{requested}\" does not exist on this machine, so pg_waitaccum uses \"{name}\""
            ))
            .hint(auto)
            .warn();
        }
        Some(Concern::Untrustworthy(why)) => {
            Message::plain(format!("clock \"{name}\" may give wrong wait times on this machine"))
                .detail(why)
                .hint(auto)
                .warn();
        }
        None => {}
    }
    if attached.clock_cost_ns > SLOW_CLOCK_NS {
        Message::plain(format!(
            "reading clock \"{name}\" takes {:.0} ns on this machine",
            attached.clock_cost_ns
        ))
        .detail("pg_waitaccum reads it twice for each wait.")
        .hint("Give the kernel a faster clock source, or set pg_waitaccum.track_wait_timing to \"off\".")
        .warn();
    }
}
