//! Lets running steps wait for the [`Pool`].

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::budget::Budget;
use super::demand::{Demand, Resources};
use super::graph::Graph;
use super::pool::{Placement, Pool, RequestId};

/// How long placing waits for steps that are still finding out whether they have work. Without
/// the wait, the quickest to ask would go before the most urgent, and take too small a share.
const GRACE: Duration = Duration::from_secs(1);

/// How often a process that waits looks whether another has given room back.
const BUDGET_POLL: Duration = Duration::from_millis(100);

pub struct Slots {
    steps: Vec<StepPriority>,
    state: Mutex<SlotsState>,
}

struct StepPriority {
    urgency: Duration,
    may_reserve: bool,
    /// For an elastic step, the length of the longest chain of elastic steps before it.
    tier: Option<usize>,
}

struct SlotsState {
    pool: Pool,
    budget: Option<Budget>,
    /// Called the first time that a step waits where another process has taken room.
    on_contention: Option<Box<dyn FnOnce() + Send>>,
    replies: HashMap<RequestId, oneshot::Sender<Placement>>,
    /// The steps that are likely to ask for a slot, and have not yet. See [`GRACE`].
    undecided: BTreeSet<usize>,
    grace_ends: Instant,
    /// How many elastic steps of each tier have not ended.
    unfinished: Vec<usize>,
    closed: bool,
}

impl Slots {
    pub fn new(graph: &Graph, step_limit: Option<usize>) -> Arc<Self> {
        let mut steps = Vec::new();
        let mut tiers_after: Vec<usize> = Vec::new();
        let mut unfinished = Vec::new();
        for (task, urgency) in graph.tasks().iter().zip(graph.remaining_paths()) {
            let tier = task.dependencies.iter().map(|&id| tiers_after[id]).max().unwrap_or(0);
            tiers_after.push(tier + usize::from(task.elastic));
            unfinished.resize(unfinished.len().max(tier + 1), 0);
            unfinished[tier] += usize::from(task.elastic);
            steps.push(StepPriority {
                urgency,
                may_reserve: task.may_reserve,
                tier: task.elastic.then_some(tier),
            });
        }
        let state = SlotsState {
            pool: Pool::new(step_limit),
            budget: None,
            on_contention: None,
            replies: HashMap::new(),
            undecided: BTreeSet::new(),
            grace_ends: Instant::now(),
            unfinished,
            closed: false,
        };
        Arc::new(Self { steps, state: Mutex::new(state) })
    }

    /// Gives each host's size, or nothing for one that is out of reach, before any is asked for.
    pub fn set_hosts(&self, hosts: impl IntoIterator<Item = Option<Resources>>) {
        self.lock().pool.set_hosts(hosts);
    }

    /// Shares the hosts with other processes from now on.
    pub fn share(self: &Arc<Self>, budget: Budget, on_contention: impl FnOnce() + Send + 'static) {
        self.update(|state| {
            state.budget = Some(budget);
            state.on_contention = Some(Box::new(on_contention));
        });
        let slots = Arc::downgrade(self);
        tokio::spawn(async move {
            while slots.upgrade().map(|slots| slots.update(|_| ())).is_some() {
                tokio::time::sleep(BUDGET_POLL).await;
            }
        });
    }

    /// Gives this process's shares back, and removes their files.
    pub fn leave_budget(&self) {
        self.lock().budget = None;
    }

    /// Places nothing more on `host`.
    pub fn lose(&self, host: usize) {
        self.update(|state| {
            for unplaceable in state.pool.lose(host) {
                state.replies.remove(&unplaceable);
            }
        });
    }

    pub(super) fn requester(self: &Arc<Self>, step: usize) -> SlotRequester {
        if self.steps[step].may_reserve {
            let mut state = self.lock();
            if state.undecided.is_empty() {
                state.grace_ends = Instant::now() + GRACE;
            }
            state.undecided.insert(step);
        }
        SlotRequester { slots: self.clone(), step }
    }

    pub(super) fn step_ended(&self, step: usize) {
        self.update(|state| {
            state.undecided.remove(&step);
            if let Some(tier) = self.steps[step].tier {
                state.unfinished[tier] -= 1;
            }
        });
    }

    /// Places nothing more at all.
    pub(super) fn close(&self) {
        self.lock().closed = true;
    }

    /// Makes a change, then places whatever can start.
    fn update<T>(&self, change: impl FnOnce(&mut SlotsState) -> T) -> T {
        let state = &mut *self.lock();
        let outcome = change(state);
        if Instant::now() >= state.grace_ends {
            state.undecided.clear();
        }
        let may_place = state.undecided.is_empty() && !state.closed && state.pool.has_waiting();
        let budget = state.budget.as_ref().filter(|_| may_place);
        let _alone = budget.and_then(Budget::lock);
        let taken = budget.map(Budget::taken).unwrap_or_default();
        let mut has_started = false;
        if may_place {
            state.pool.set_taken(&taken);
            let unfinished = &state.unfinished;
            let competitors =
                |step: usize| Some(unfinished[..=self.steps[step].tier?].iter().sum());
            for (id, placement) in state.pool.place(competitors) {
                has_started = true;
                // A step that has stopped listening releases the request as it goes.
                if let Some(reply) = state.replies.remove(&id) {
                    let _ = reply.send(placement);
                }
            }
        }
        if let Some(budget) = &mut state.budget {
            let shares = state.pool.shares();
            budget.publish(&shares, has_started);
            let mut hosts = shares.iter().zip(taken);
            if hosts.any(|((_, need), taken)| need.is_some() && taken != Resources::default())
                && let Some(tell) = state.on_contention.take()
            {
                tell();
            }
        }
        outcome
    }

    fn lock(&self) -> MutexGuard<'_, SlotsState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A step's right to ask for slots, as often as it needs to.
pub struct SlotRequester {
    slots: Arc<Slots>,
    step: usize,
}

impl SlotRequester {
    /// Waits for room. Gives nothing if no host that is left could ever hold `demand`.
    pub async fn reserve(&self, demand: Demand) -> Option<Reservation> {
        let (reply, mut placed) = oneshot::channel();
        let (id, grace_ends) = self.slots.update(|state| {
            state.undecided.remove(&self.step);
            let id = state.pool.ask(self.step, self.slots.steps[self.step].urgency, demand).ok()?;
            state.replies.insert(id, reply);
            Some((id, state.grace_ends))
        })?;
        let request = Request { slots: self.slots.clone(), id };
        let mut wake = grace_ends;
        loop {
            if let Ok(placement) = tokio::time::timeout_at(wake.into(), &mut placed).await {
                return Some(Reservation { placement: placement.ok()?, request });
            }
            // A grace ends by the clock, so someone who is waiting has to look.
            if !self.slots.lock().undecided.is_empty() {
                self.slots.update(|_| ());
            }
            wake = Instant::now() + GRACE;
        }
    }

    /// Says that the step will not ask soon, so that nobody waits for it.
    pub fn unblock_scheduler(&self) {
        self.slots.update(|state| state.undecided.remove(&self.step));
    }
}

/// Room on a host, until it is dropped.
pub struct Reservation {
    pub placement: Placement,
    request: Request,
}

impl Reservation {
    /// How many cores an elastic step should use from now on, or nothing for no change. Once it
    /// is back within its first share, it calls [`Self::return_loan`].
    pub fn rebalance(&self, memory_per_core: u64) -> Option<usize> {
        let state = &mut *self.request.slots.lock();
        if !state.undecided.is_empty() && Instant::now() < state.grace_ends {
            return None;
        }
        let _alone = state.budget.as_ref().and_then(Budget::lock);
        state.pool.set_taken(&state.budget.as_ref().map(Budget::taken).unwrap_or_default());
        let cores = state.pool.rebalance(self.request.id, memory_per_core);
        if let Some(budget) = &mut state.budget {
            budget.publish(&state.pool.shares(), false);
        }
        cores
    }

    pub fn return_loan(&self) {
        self.request.slots.update(|state| state.pool.return_loan(self.request.id));
    }
}

struct Request {
    slots: Arc<Slots>,
    id: RequestId,
}

impl Drop for Request {
    fn drop(&mut self) {
        self.slots.update(|state| {
            state.replies.remove(&self.id);
            state.pool.release(self.id);
        });
    }
}
