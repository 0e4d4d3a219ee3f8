//! Calls hooks, sends replies and sets variables in the order that `postgres.c`, `pquery.c`, `spi.c` and
//! `xact.c` do. It knows from its own position whose each tick is, and keeps a list.

use std::collections::BTreeMap;

use waitaccum_attribution::{
    Event, Facts, Machine, Portal, Reply, Return, Step, Token, Utility, Wait, Watch,
};
use waitaccum_ledger::{Collector, Delta, Identity, LISTED, NOT_WAITING, Origin, Phase};

use crate::actions::{Ended, Kept, MICROS, Manual};
use crate::script::{Job, Kind, Op, Parse, Request, SAVEPOINT, Statement, Transaction};

const MESSAGE: Token = Token(1);
const BEGIN: u64 = 10;
const COMMIT: u64 = 11;

/// Where a variant comes from. Each gives another for the same table.
#[derive(Clone, Copy)]
enum By {
    Analysis,
    Planner,
    Executor,
    Text,
}

fn identity(queryid: u64, table: u32, by: By) -> Identity {
    Identity { queryid, variant: if queryid == 0 || table == 0 { 0 } else { 4 * table + by as u32 } }
}

fn table_of(variant: u32) -> u32 {
    variant / 4
}

struct Failure;
type Outcome = Result<(), Failure>;

/// An id, the top statement's if it is nested, and a phase.
type Whose = (u64, Option<u64>, Phase);

/// The server's variables.
#[derive(Clone, Copy, Default)]
struct Variables {
    has_message: bool,
    /// With whether it has a name, and the message's text.
    portal: Option<(Portal, bool, bool)>,
    advertised: u64,
    /// The executor and the id of the cursor that a commit is filling.
    held: Option<(Token, u64)>,
    in_trigger: bool,
    in_function_call: bool,
    in_block: bool,
    /// 0, or that of a function that prepares statements.
    memory: usize,
    handlers: usize,
}

impl Facts for Variables {
    const HAS_VARIANTS: bool = true;

    fn message(&self) -> Token {
        if self.has_message { MESSAGE } else { Token::NONE }
    }
    fn portal(&self) -> Option<Portal> {
        self.portal.map(|(portal, ..)| portal)
    }
    fn is_named(&self, _: Portal) -> bool {
        self.portal.is_some_and(|(_, is_named, _)| is_named)
    }
    fn portal_has_messages_text(&self) -> bool {
        self.portal.is_some_and(|(.., is_same)| is_same)
    }
    fn advertised_id(&self) -> u64 {
        self.advertised
    }
    fn is_savepoint(&self, id: u64) -> bool {
        id == SAVEPOINT
    }
    fn held_cursor(&self, query: Token) -> Option<Identity> {
        self.held.filter(|&(held, _)| held == query).map(|(_, id)| Identity::plain(id))
    }
    fn user(&self) -> u32 {
        0
    }
    fn login(&self) -> u32 {
        0
    }
    fn database(&self) -> u32 {
        0
    }
    fn origin(&self) -> Origin {
        Origin::NONE
    }
    fn sessions_origin(&self) -> Origin {
        Origin::NONE
    }
    fn in_trigger(&self) -> bool {
        self.in_trigger
    }
    fn in_function_call(&self, _: bool) -> bool {
        self.in_function_call
    }
    fn in_parallel_mode(&self) -> bool {
        false
    }
    fn in_transaction_block(&self) -> bool {
        self.in_block
    }
    fn has_written(&self) -> bool {
        false
    }
    fn in_replication_command(&self) -> bool {
        false
    }
    fn is_exiting(&self) -> bool {
        false
    }
    fn memory(&self) -> Token {
        Token(self.memory)
    }
    fn is_preparing(&self) -> bool {
        self.memory != 0
    }
    fn handler_depth(&self) -> usize {
        self.handlers
    }
}

pub struct Server {
    machine: Machine<Variables, Kept>,
    /// Whether hooks ask if the machine ignores their event.
    asks_first: bool,
    variables: Variables,
    addresses: usize,
    subtransactions: (u32, u32),
    /// The client's portals that have an executor.
    portals: Vec<Step>,

    whose: Whose,
    top: u64,
    /// The client's last statement that was not a savepoint command.
    before_idle: u64,
    /// The last statement that was executed in the transaction, and its execution.
    last: Option<(u64, usize)>,
    /// Calls and microseconds, by event too.
    expected: BTreeMap<(Whose, u32), (u64, u64)>,
    /// That of the client's statement.
    table: u32,
    /// The microseconds of the client's own statements by id, table and phase: as they were, and as history has got them.
    by_table: [BTreeMap<(u64, u32, Phase), u64>; 2],
    collector: Collector<'static>,
    executions: Vec<Ended>,
    execution: Option<usize>,
}

/// The primitives.
impl Server {
    pub fn new(asks_first: bool) -> Self {
        let kept = Kept::new();
        let mut server = Self {
            table: 0,
            by_table: Default::default(),
            collector: Collector::start(kept.ledger),
            machine: Machine::new(Variables::default(), kept),
            asks_first,
            variables: Variables { handlers: 1, ..Variables::default() },
            addresses: 1,
            subtransactions: (1, 1),
            portals: Vec::new(),
            whose: (0, None, Phase::Background),
            top: 0,
            before_idle: 0,
            last: None,
            expected: BTreeMap::new(),
            executions: Vec::new(),
            execution: None,
        };
        server.send(Event::Tracking(true));
        server
    }

    #[track_caller]
    pub fn check(&mut self) {
        let rows = self.machine.actions.ledger.all_statements().into_iter().map(|row| {
            let statement = row.statement.unwrap();
            assert!(statement.nested || statement.queryid == statement.top_queryid);
            let whose = (statement.queryid, statement.nested.then_some(statement.top_queryid), row.key.phase);
            ((whose, row.key.event), (row.amount.calls, row.amount.time))
        });
        assert_eq!(rows.collect::<BTreeMap<_, _>>(), self.expected);
        let mut missing = self.executions.clone();
        for ended in &self.machine.actions.ended {
            let position = missing.iter().position(|execution| execution == ended);
            missing.remove(position.unwrap_or_else(|| panic!("{ended:?} is not among {missing:?}")));
        }
        assert_eq!(missing, []);
        self.check_tables();
    }

    /// No time goes to a statement on another table. Only some of the planning may be of a table that is not known.
    #[track_caller]
    fn check_tables(&mut self) {
        let ([expected, collected], clock) = (&mut self.by_table, self.machine.actions.ledger.clock);
        self.collector.collect(|Delta { key, amount, .. }| {
            let (statement, phase) = (key.statement, key.key.phase);
            if !statement.nested && statement.variant != 0 && matches!(phase, Phase::Plan | Phase::Execute) {
                *collected.entry((statement.queryid, table_of(statement.variant), phase)).or_default() +=
                    clock.in_micros(amount).time;
            }
        });
        for key in expected.keys().chain(collected.keys()) {
            let [expected, collected] =
                [&*expected, collected].map(|sums| sums.get(key).copied().unwrap_or(0));
            assert!(
                collected == expected || key.2 == Phase::Plan && collected < expected,
                "{key:?}: {collected} of {expected}"
            );
        }
    }

    fn send(&mut self, event: Event) -> Option<Return> {
        self.machine.facts = self.variables;
        let is_ignored = self.asks_first && self.machine.ignores(event);
        if is_ignored { None } else { self.machine.step(event) }
    }

    fn hook(&mut self, event: Event, inside: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let to = self.send(event);
        inside(self)?;
        to.and_then(|to| self.send(Event::Returned(to)));
        Ok(())
    }

    fn reply(&mut self, reply: Reply) {
        self.send(Event::Replied(reply));
    }

    fn charge(&mut self, event: u32, calls: u64, micros: u64) {
        MICROS.set(MICROS.get() + micros);
        if event != NOT_WAITING || self.whose.2.is_active() {
            let sum = self.expected.entry((self.whose, event)).or_default();
            *sum = (sum.0 + calls, sum.1 + micros);
        }
        if let (id @ 1.., None, phase @ (Phase::Plan | Phase::Execute)) = self.whose
            && self.table != 0
        {
            *self.by_table[0].entry((id, self.table, phase)).or_default() += micros;
        }
        if let Some(execution) = self.execution.filter(|_| self.whose.2.is_active()) {
            self.executions[execution].2 += micros;
        }
    }

    fn work(&mut self, micros: u64) {
        self.charge(NOT_WAITING, 0, micros);
    }

    fn wait(&mut self, wait: Wait) {
        let is_watched = match self.machine.actions.watch {
            Watch::Nothing => false,
            Watch::Locks => matches!(wait, Wait::TableLock | Wait::OtherLock),
            Watch::AllButClientRead => wait != Wait::ClientRead,
            Watch::All => true,
        };
        if is_watched {
            self.send(Event::Wait(wait));
        }
        let event = wait as u32 + 1;
        if is_watched || !self.machine.actions.recorder.start_fast::<Manual>(event) {
            self.machine.actions.recorder.record(event);
        }
        self.charge(event, 1, 50);
        if !self.machine.actions.recorder.end_fast::<Manual>() {
            self.machine.actions.recorder.record(0);
        }
    }

    fn address(&mut self) -> Token {
        self.addresses += 1;
        Token(self.addresses)
    }

    fn step(&mut self, id: u64) -> Step {
        Step { id: identity(id, self.table, By::Executor), text: self.address(), query: self.address() }
    }

    /// Variables are restored on the way out, also by an error.
    fn with(
        &mut self,
        set: impl FnOnce(&mut Variables),
        inside: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let before = self.variables;
        set(&mut self.variables);
        let outcome = inside(self);
        self.variables =
            Variables { advertised: self.variables.advertised, in_block: self.variables.in_block, ..before };
        outcome
    }

    /// `kind` is whether it has a name, and whether it is the client's.
    fn in_portal(
        &mut self,
        step: Step,
        kind: (bool, bool),
        is_starting: bool,
        inside: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let portal = Portal { token: Token(step.text.0 + 1_000_000), text: step.text, is_starting };
        self.with(
            |variables| (variables.portal, variables.memory) = (Some((portal, kind.0, kind.1)), 0),
            inside,
        )
    }

    fn start(&mut self, step: Step, is_main: bool) -> Outcome {
        if self.variables.advertised == 0 {
            self.variables.advertised = step.id.queryid;
        }
        self.hook(Event::Start { step, is_main, is_dry_run: false }, |server| {
            server.charge(NOT_WAITING, (is_main && server.whose.2 == Phase::Execute).into(), 3);
            Ok(())
        })
    }

    fn run(&mut self, step: Step, may_pause: bool, body: &[Op]) -> Outcome {
        self.hook(Event::Run { step, may_pause }, |server| {
            server.with(|variables| variables.memory = 0, |server| server.ops(body))
        })
    }

    fn end(&mut self, step: Step) -> Outcome {
        self.hook(Event::End(step), |_| Ok(()))
    }
}

/// Functions.
impl Server {
    fn ops(&mut self, ops: &[Op]) -> Outcome {
        ops.iter().try_for_each(|op| {
            let memory = self.address().0;
            match op {
                Op::Work(_) | Op::Wait | Op::Fail => self.op(op),
                _ => self.with(|variables| variables.memory = memory, |server| server.op(op)),
            }
        })
    }

    /// All that a commit runs is charged to the commit.
    fn nested(&mut self, id: u64, phase: Phase, inside: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let outer = self.whose;
        if outer.2 != Phase::Commit {
            self.whose = (id, Some(self.top), phase);
        }
        let outcome = inside(self);
        self.whose = outer;
        outcome
    }

    fn op(&mut self, op: &Op) -> Outcome {
        match *op {
            Op::Work(micros) => self.work(micros),
            Op::Wait => self.wait(Wait::Other),
            Op::Fail => return Err(Failure),
            Op::Query { id, parse, ref body } => {
                let step = self.step(id);
                if let Some(parse) = parse {
                    self.parse_nested(step, parse)?;
                }
                self.nested(id, Phase::Execute, |server| {
                    server.start(step, true)?;
                    server.run(step, false, body)?;
                    server.end(step)
                })?
            }
            Op::Loop { id, is_cursor, ref fetch, ref each } => {
                let step = self.step(id);
                let part = |server: &mut Self, is_starting, inside: &dyn Fn(&mut Self) -> Outcome| {
                    server.nested(id, Phase::Execute, |server| match is_cursor {
                        true => server.in_portal(step, (true, false), is_starting, inside),
                        false => inside(server),
                    })
                };
                part(self, true, &|server| server.start(step, true))?;
                for _ in 0..2 {
                    part(self, false, &|server| server.run(step, !is_cursor, fetch))?;
                    self.ops(each)?;
                }
                self.end(step)?
            }
            Op::Utility { id, ref body } => {
                let step = self.step(id);
                self.nested(id, Phase::Execute, |server| server.utility(step, Utility::Ordinary, body))?
            }
            Op::Catch(ref body) => {
                let (parent, id) = (self.subtransactions.0, self.subtransactions.1 + 1);
                self.subtransactions = (id, id);
                self.send(Event::Subtransaction(id));
                match self.with(|variables| variables.handlers += 1, |server| server.ops(body)) {
                    Ok(()) => self.send(Event::Subtransaction(parent)),
                    Err(Failure) => self.send(Event::SubtransactionAborted { id, parent }),
                };
                self.subtransactions.0 = parent;
            }
        }
        Ok(())
    }

    fn parse_nested(&mut self, step: Step, parse: Parse) -> Outcome {
        if parse.is_blocked {
            self.nested(if parse.fails { 0 } else { step.id.queryid }, Phase::Plan, |server| {
                server.wait(Wait::TableLock);
                server.work(7);
                Ok(())
            })?;
        }
        if parse.fails {
            return Err(Failure);
        }
        self.send(Event::Analysed { step, kind: Utility::Ordinary, location: 0, length: 0 });
        self.nested(step.id.queryid, Phase::Plan, |server| server.plan(step))
    }

    fn plan(&mut self, step: Step) -> Outcome {
        let step = Step { id: identity(step.id.queryid, self.table, By::Planner), ..step };
        self.hook(Event::Plan(step), |server| server.ops(&[Op::Work(11), Op::Wait]))
    }

    fn utility(&mut self, step: Step, kind: Utility, body: &[Op]) -> Outcome {
        self.hook(Event::Utility { step, kind, is_main: true }, |server| {
            server.charge(NOT_WAITING, (server.whose.2 == Phase::Execute).into(), 2);
            server.ops(body)
        })
    }

    /// The command has the id of its cursor's query. The hooks that see that query itself may be given none.
    fn cursor_command(&mut self, step: Step, kind: Utility, has_id: bool, body: &[Op]) -> Outcome {
        let query = self.step(if has_id { step.id.queryid } else { 0 });
        self.hook(Event::Utility { step, kind, is_main: true }, |server| {
            server.charge(NOT_WAITING, (kind == Utility::Declare).into(), 2);
            if kind == Utility::Fetch {
                return server
                    .in_portal(query, (true, false), false, |server| server.run(query, false, body));
            }
            server.whose.2 = Phase::Plan;
            server.plan(Step { text: step.text, ..query })?;
            server.whose.2 = Phase::Execute;
            server.in_portal(query, (true, false), true, |server| {
                server.hook(Event::Start { step: query, is_main: true, is_dry_run: false }, |server| {
                    server.ops(body)
                })
            })
        })
    }

    pub fn play_job(&mut self, job: &Job) {
        let step = self.step(job.id);
        (self.whose, self.top) = ((job.id, None, Phase::Execute), job.id);
        let outcome = self.start(step, true).and_then(|()| self.run(step, false, &job.body));
        let is_abort = outcome.and_then(|()| self.end(step)).is_err();
        if !is_abort {
            self.send(Event::BeforeCommit);
            self.whose.2 = Phase::Commit;
            self.wait(Wait::Other);
        }
        self.send(Event::AfterTransaction { is_abort });
        self.whose = (0, None, Phase::Background);
        self.work(1000);
        self.wait(Wait::Other);
    }
}

/// The client's messages.
impl Server {
    pub fn connect(&mut self) {
        self.send(Event::AfterTransaction { is_abort: false });
        self.ready();
    }

    pub fn play(&mut self, transaction: &Transaction) {
        let control = |id, kind| {
            Request::Simple(vec![Statement {
                id,
                table: 0,
                is_bind_blocked: false,
                kind,
                parse: None,
                check: vec![],
                body: vec![],
                is_late: false,
            }])
        };
        let mut requests = transaction.requests.clone();
        if transaction.is_block {
            requests.insert(0, control(BEGIN, Kind::Begin));
            requests.push(control(COMMIT, Kind::Commit));
        }
        let is_savepoint = |request: &Request| matches!(request, Request::Simple(all) | Request::Pipeline(all, _) if all[0].kind == Kind::Savepoint);
        requests.retain(|request| transaction.is_block || !is_savepoint(request));
        for request in &requests {
            let listed = self.listed();
            if self.request(request, transaction).is_err() {
                return self.abort();
            }
            self.ready();
            assert!(!is_savepoint(request) || self.listed() == listed);
        }
    }

    /// What a session that this one blocks is told of its transaction.
    fn listed(&self) -> [u64; LISTED] {
        let mut ids = [0; LISTED];
        self.machine.actions.recorder.session().unwrap().copy_statements(&mut ids);
        ids
    }

    fn request(&mut self, request: &Request, transaction: &Transaction) -> Outcome {
        match request {
            Request::Simple(statements) => {
                self.variables.has_message = true;
                for (index, statement) in statements.iter().enumerate() {
                    self.simple(statement)?;
                    if index + 1 == statements.len() {
                        self.finish(transaction)?;
                    }
                    self.reply(Reply::Complete);
                }
                return Ok(());
            }
            Request::Pipeline(statements, parsed) => {
                statements.iter().try_for_each(|statement| self.extended(statement))?;
                if let Some(id) = *parsed {
                    self.parse(id, Kind::Select, Parse { is_blocked: id == 1, fails: false })?;
                    self.reply(Reply::Parsed);
                }
            }
            Request::Batches { .. } if !self.variables.in_block => {}
            Request::Batches { ids, rounds, body, is_closed_early } => {
                self.batches(*ids, *rounds, body, *is_closed_early)?
            }
            Request::FunctionCall(body) => {
                self.variables.in_function_call = true;
                self.begin_execution(0, Phase::Execute);
                self.last = self.execution.map(|execution| (0, execution));
                self.charge(NOT_WAITING, 1, 9);
                self.ops(body)?;
                self.reply(Reply::FunctionResult);
            }
        }
        self.variables.has_message = false;
        self.finish(transaction)
    }

    fn begin_execution(&mut self, id: u64, phase: Phase) {
        self.execution = Some(self.executions.len());
        self.executions.push((id, false, 0));
        (self.whose, self.top) = ((id, None, phase), id);
        if id != SAVEPOINT {
            self.before_idle = id;
        }
    }

    fn parse(&mut self, id: u64, kind: Kind, parse: Parse) -> Outcome {
        (self.variables.has_message, self.variables.advertised) = (true, 0);
        self.begin_execution(if parse.fails { 0 } else { id }, Phase::Plan);
        self.work(13);
        if parse.is_blocked {
            self.wait(Wait::TableLock);
        }
        if parse.fails {
            return Err(Failure);
        }
        self.send(Event::Analysed {
            step: Step { id: identity(id, self.table, By::Analysis), text: MESSAGE, query: Token::NONE },
            kind: match kind {
                Kind::Savepoint => Utility::Savepoint,
                Kind::Declare { .. } => Utility::Declare,
                Kind::Fetch { .. } => Utility::Fetch,
                _ => Utility::Ordinary,
            },
            location: 0,
            length: 0,
        });
        self.variables.advertised = id;
        Ok(())
    }

    fn simple(&mut self, statement: &Statement) -> Outcome {
        self.table = statement.table;
        self.parse(
            statement.id,
            statement.kind,
            statement.parse.unwrap_or(Parse { is_blocked: false, fails: false }),
        )?;
        let step = Step { text: MESSAGE, ..self.step(statement.id) };
        if matches!(statement.kind, Kind::Select | Kind::Modify(_)) {
            self.plan(step)?;
        }
        if statement.kind == Kind::Select {
            self.bind_select(step, false)?;
        }
        self.execute(step, statement)?;
        if statement.kind == Kind::Select {
            self.end(step)?;
        }
        Ok(())
    }

    fn extended(&mut self, statement: &Statement) -> Outcome {
        self.table = statement.table;
        match statement.parse {
            Some(parse) => {
                self.parse(statement.id, statement.kind, parse)?;
                self.reply(Reply::Parsed);
            }
            None => self.begin_execution(statement.id, Phase::Plan),
        }
        let step = self.step(statement.id);
        (self.variables.has_message, self.variables.advertised) = (true, statement.id);
        self.work(5);
        self.drop_portals()?;
        if statement.is_bind_blocked {
            self.machine.actions.texts_variant = identity(statement.id, self.table, By::Text).variant;
            self.wait(Wait::TableLock);
        }
        self.ops(&statement.check)?;
        if statement.kind == Kind::Select {
            self.bind_select(step, false)?;
            self.portals.push(step);
        }
        self.reply(Reply::Bound);
        if statement.is_late {
            self.await_message(Phase::IdleInTransaction);
        }
        self.variables.has_message = true;
        self.execute(step, statement)?;
        self.reply(Reply::Complete);
        Ok(())
    }

    fn batches(&mut self, ids: [u64; 2], rounds: u8, body: &[Op], is_closed_early: bool) -> Outcome {
        let first = self.executions.len();
        let steps = [0, 1]
            .map(|index| Step { id: identity(ids[index], index as u32 + 1, By::Executor), ..self.step(0) });
        for round in 0..=rounds {
            for (index, step) in steps.into_iter().enumerate() {
                (self.variables.has_message, self.variables.advertised) = (true, step.id.queryid);
                self.table = table_of(step.id.variant);
                if round == 0 {
                    self.begin_execution(step.id.queryid, Phase::Plan);
                    self.bind_select(step, true)?;
                    self.reply(Reply::Bound);
                }
                (self.whose, self.top, self.execution) =
                    ((step.id.queryid, None, Phase::Execute), step.id.queryid, Some(first + index));
                (self.last, self.before_idle) = (Some((step.id.queryid, first + index)), step.id.queryid);
                self.work(4);
                self.in_portal(step, (true, true), false, |server| server.run(step, false, body))?;
                self.reply(if round < rounds || is_closed_early {
                    Reply::Suspended
                } else {
                    Reply::Complete
                });
                self.ready();
            }
        }
        steps.into_iter().try_for_each(|step| self.end(step))
    }

    fn bind_select(&mut self, step: Step, is_named: bool) -> Outcome {
        self.whose.2 = Phase::Execute;
        self.last = self.execution.map(|execution| (step.id.queryid, execution));
        self.in_portal(step, (is_named, true), true, |server| server.start(step, true))
    }

    fn execute(&mut self, step: Step, statement: &Statement) -> Outcome {
        self.whose = (step.id.queryid, None, Phase::Execute);
        if !matches!(statement.kind, Kind::Commit | Kind::Savepoint) {
            self.last = self.execution.map(|execution| (step.id.queryid, execution));
        }
        self.in_portal(step, (false, true), false, |server| match statement.kind {
            Kind::Select => server.run(step, false, &statement.body),
            Kind::Modify(actions) => (0..=actions).try_for_each(|action| {
                let step = Step { query: server.address(), ..step };
                server.start(step, action == 0)?;
                server.run(step, false, &statement.body)?;
                server.end(step)?;
                server.ops(&[Op::Wait])
            }),
            Kind::Utility => server.utility(step, Utility::Ordinary, &statement.body),
            Kind::Savepoint => server.utility(step, Utility::Savepoint, &statement.body),
            Kind::Declare { has_id } => {
                server.cursor_command(step, Utility::Declare, has_id, &statement.body)
            }
            Kind::Fetch { has_id } => server.cursor_command(step, Utility::Fetch, has_id, &statement.body),
            Kind::Begin | Kind::Commit => {
                server.variables.in_block = statement.kind == Kind::Begin;
                let kind =
                    if server.variables.in_block { Utility::Ordinary } else { Utility::EndsTransaction };
                server.utility(step, kind, &[])
            }
        })
    }

    fn drop_portals(&mut self) -> Outcome {
        std::mem::take(&mut self.portals).into_iter().try_for_each(|step| self.end(step))
    }

    /// Commits, outside a block. A `COMMIT` statement's execution gets that, or else the last one's.
    fn finish(&mut self, transaction: &Transaction) -> Outcome {
        let Some((id, execution)) = self.last.filter(|_| !self.variables.in_block) else { return Ok(()) };
        if self.top != COMMIT {
            self.execution = Some(execution);
        }
        self.whose = (id, None, Phase::Commit);
        if !transaction.deferred.is_empty() {
            let trigger = [Op::Query { id: 30, parse: None, body: transaction.deferred.clone() }];
            self.with(|variables| variables.in_trigger = true, |server| server.ops(&trigger))?;
        }
        if let Some((cursor, body)) = &transaction.held {
            self.fill_cursor(*cursor, body)?;
        }
        self.drop_portals()?;
        self.send(Event::BeforeCommit);
        self.work(17);
        if transaction.commit_waits {
            self.wait(Wait::Other);
        }
        self.send(Event::AfterTransaction { is_abort: false });
        self.last = None;
        Ok(())
    }

    /// If it fails, the abort is charged as the rest of the commit is.
    fn fill_cursor(&mut self, id: u64, body: &[Op]) -> Outcome {
        let (step, committed) = (self.step(0), std::mem::replace(&mut self.whose.0, id));
        let outcome = self.with(
            |variables| variables.held = Some((step.query, id)),
            |server| server.in_portal(step, (true, false), false, |server| server.run(step, false, body)),
        );
        self.whose.0 = committed;
        outcome.and_then(|()| self.end(step))
    }

    /// The client's `ROLLBACK` of a block that has failed is left out.
    fn abort(&mut self) {
        self.reply(Reply::Error(*b"22012"));
        self.executions[self.execution.unwrap()].1 = true;
        self.whose.2 = Phase::Commit;
        self.variables = Variables { handlers: 1, ..Variables::default() };
        self.wait(Wait::Other);
        self.work(19);
        self.send(Event::AfterTransaction { is_abort: true });
        (self.portals, self.last) = (Vec::new(), None);
        self.ready();
    }

    fn ready(&mut self) {
        self.variables.in_function_call = false;
        self.variables.has_message = false;
        self.reply(Reply::Ready { in_transaction: self.variables.in_block });
        self.await_message(if self.variables.in_block { Phase::IdleInTransaction } else { Phase::Idle });
    }

    fn await_message(&mut self, phase: Phase) {
        self.variables.has_message = false;
        self.whose = (if phase == Phase::Idle { 0 } else { self.before_idle }, None, phase);
        self.wait(Wait::ClientRead);
    }
}
