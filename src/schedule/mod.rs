//! Decides what runs when and where. It knows nothing of the work itself.
//!
//! [`Graph`] owns the steps' states, and [`Slots`] the hosts' cores and memory. A step starts as
//! soon as its dependencies have finished, and asks for a slot only if it finds work to do, so
//! that a cached step never waits behind a running one. A [`Budget`] shares the hosts with other
//! processes. A running step can borrow the cores that fall idle: see [`Reservation::rebalance`].

mod budget;
mod demand;
mod drive;
mod graph;
mod pool;
mod slots;

pub use budget::Budget;
pub use demand::{Demand, Resources};
pub use drive::{OnFailure, Worker, drive};
pub use graph::{Ending, Graph, Task};
pub use slots::{Reservation, SlotRequester, Slots};

#[cfg(test)]
mod tests;
