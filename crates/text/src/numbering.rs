//! Gives placeholders their numbers, in the order in which they are written.

/// A later parameter gets a new number each time that it appears.
const REMEMBERED: usize = 256;

pub struct Numbering {
    last: u64,
    /// A parameter's own number, and its new one, which is never 0.
    parameters: [(u32, u32); REMEMBERED],
}

impl Numbering {
    pub fn after(last: u32) -> Self {
        Self { last: last.into(), parameters: [(0, 0); REMEMBERED] }
    }

    pub fn next_number(&mut self) -> u64 {
        self.last += 1;
        self.last
    }

    pub fn of_parameter(&mut self, own_number: u32) -> u64 {
        match self.parameters.iter_mut().find(|(own, new)| *own == own_number || *new == 0) {
            Some((_, new @ 1..)) => return u64::from(*new),
            Some(free) => *free = (own_number, self.last as u32 + 1),
            None => {}
        }
        self.next_number()
    }
}
