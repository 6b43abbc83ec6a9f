//! The bounds within which any definition is read quickly and in little memory.

use std::cell::Cell;

use crate::error::Problem;
use crate::units;

/// Brackets, templates, conditionals and values within each other.
pub const MOST_NESTING: usize = 256;
/// Tokens and lines of heredocs in one file, or values in one of JSON or YAML.
pub const MOST_TOKENS: usize = 500_000;
/// Operators in one expression.
pub const MOST_OPERATORS: usize = 1000;
/// Expressions under way at once, counted through variables, functions and references.
const MOST_DEPTH: usize = 10_000;
/// The stack that [`MOST_DEPTH`] needs. Only the part that is used is ever mapped.
pub const STACK_SIZE: usize = 256 << 20;

/// What an element of a collection, or a step of evaluation, counts for, in bytes.
pub const UNIT: usize = 32;
const LARGEST_STRING: usize = 16 << 20;
/// A collection with all that it holds, as if none of it were shared.
const LARGEST_COLLECTION: usize = 1_000_000 * UNIT;
const MOST_WORK: usize = 16_000_000 * UNIT;

/// Counts the work of one evaluation, as the bytes that it makes or reads.
#[derive(Default)]
pub struct Budget {
    spent: Cell<usize>,
    depth: Cell<usize>,
    exceeded: Cell<bool>,
}

impl Budget {
    pub fn spend(&self, bytes: usize) -> Result<(), Problem> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        self.require(self.spent.get() <= MOST_WORK, || {
            format!("the definition takes more than {} steps to evaluate", MOST_WORK / UNIT)
        })
    }

    pub fn spend_steps(&self, steps: usize) -> Result<(), Problem> {
        self.spend(steps.saturating_mul(UNIT))
    }

    /// Checks the length of a string that is about to be made.
    pub fn allow_string(&self, bytes: usize) -> Result<(), Problem> {
        self.require(bytes <= LARGEST_STRING, || {
            format!("a string is longer than {}", units::size(LARGEST_STRING as u64))
        })
    }

    /// Checks the weight of a collection that is about to be made.
    pub fn allow_collection(&self, weight: usize) -> Result<(), Problem> {
        self.require(weight <= LARGEST_COLLECTION, || {
            let (elements, size) = (LARGEST_COLLECTION / UNIT, LARGEST_COLLECTION / 1_000_000);
            format!("a collection holds more than {elements} elements or {size} MB")
        })
    }

    pub(super) fn allow_nesting(&self, depth: usize) -> Result<(), Problem> {
        self.require(depth <= MOST_NESTING, || {
            format!("a value is nested more than {MOST_NESTING} deep")
        })
    }

    /// Runs `work` one level deeper.
    pub fn descend<T, E: From<Problem>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.require(self.depth.get() < MOST_DEPTH, || {
            format!("references are chained more than {MOST_DEPTH} deep")
        })?;
        self.depth.set(self.depth.get() + 1);
        let outcome = work();
        self.depth.set(self.depth.get() - 1);
        outcome
    }

    /// Whether a limit was passed, which `try` must not hide.
    pub(super) fn exceeded(&self) -> bool {
        self.exceeded.get()
    }

    fn require(&self, holds: bool, message: impl FnOnce() -> String) -> Result<(), Problem> {
        if holds {
            return Ok(());
        }
        self.exceeded.set(true);
        Err(Problem::invalid(message()).hint("this is a limit of vbake; see docs/file.md"))
    }
}
