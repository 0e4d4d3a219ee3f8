//! The transitions of an ordinary nested statement once more, each as a few comparisons and stores.
//! A shortcut does all that [`crate::step`] would, or nothing. The tests play every session with and without them.

use waitaccum_ledger::{Account, Phase, Statement, Switch};

use crate::books::QuickBooks;
use crate::event::{Event, Facts, Return, Step};
use crate::frames::Frame;
use crate::state::{Stage, State, Unnamed};

/// What [`crate::step`] would give, or `None` if it is needed.
#[inline(always)]
pub fn shortcut(
    state: &mut State,
    event: Event,
    facts: impl Facts,
    mut books: impl QuickBooks,
) -> Option<Option<Return>> {
    let is_innermost = |step: Step| state.frames.innermost().is_some_and(|frame| frame.query == step.query);
    match event {
        Event::Start { step, is_main: true, is_dry_run: false } => {
            start_nested(state, step, &facts, &mut books).map(|()| None)
        }
        Event::Run { step, may_pause: false } if is_innermost(step) => Some(None),
        Event::End(step) if is_innermost(step) => Some(Some(Return::ToDepth(state.frames.depth() - 1))),
        Event::Returned(Return::ToDepth(depth)) => leave_nested(state, depth, &mut books).map(|()| None),
        _ => None,
    }
}

#[inline(always)]
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

#[inline(always)]
fn start_nested(
    state: &mut State,
    step: Step,
    facts: &impl Facts,
    books: &mut impl QuickBooks,
) -> Option<()> {
    require(state.stage == Stage::Running && state.unnamed == Unnamed::None && step.id != 0)?;
    require(facts.portal().is_none_or(|portal| portal.text != step.text) && !facts.in_parallel_mode())?;
    let statement = Statement::top_level(step.id, facts.user(), facts.database(), facts.known_origin());
    let handle = books.find(&Statement { top_queryid: state.top_id, nested: true, ..statement })?;
    let account = Account::new(handle, Phase::Execute);
    require(state.frames.has_room())?;
    books.switch_quickly(Switch { unclaimed: None, next: account, counts: true })?;
    state.open = account;
    state.frames.push(Frame {
        account,
        subtransaction: state.subtransaction,
        query: step.query,
        memory: facts.memory(),
    });
    Some(())
}

#[inline(always)]
fn leave_nested(state: &mut State, depth: u32, books: &mut impl QuickBooks) -> Option<()> {
    require(state.stage == Stage::Running && state.unnamed == Unnamed::None && state.leading.is_none())?;
    let (left, outer) = state.frames.last_two(depth)?;
    let next = outer.unwrap_or(state.base);
    require(next.has_running_time())?;
    books.switch_quickly(Switch { unclaimed: None, next, counts: false })?;
    if left.phase() == Phase::Execute {
        state.last_nested = Some(left.handle());
    }
    state.open = next;
    state.frames.truncate(depth);
    Some(())
}
