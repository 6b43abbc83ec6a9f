//! Shares the hosts' cores and memory among requests, most urgent first. Pure: no clock, no tasks.

mod lending;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Sub};
use std::time::Duration;

use super::demand::{Demand, Resources};

/// How many requests may be passed over on a host in search of a smaller one that fits.
const LOOKAHEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub host: Option<usize>,
    /// How many cores the work should use.
    pub cores: usize,
}

/// Orders requests: the longest remaining path first, then the order of the steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RequestId {
    urgency: Reverse<Duration>,
    step: usize,
    serial: u64,
}

/// No host that the request can use is large enough, or left.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NeverFits;

#[derive(Default)]
struct Machine {
    total: Resources,
    /// Its cores can exceed the total near the end of a run. See [`Pool::oversubscribe`].
    used: Resources,
    /// What other processes hold, or are next in line for.
    taken: Resources,
    lost: bool,
    held: BTreeMap<RequestId, Allocation>,
}

#[derive(Default)]
struct Allocation {
    resources: Resources,
    can_oversubscribe: bool,
    /// The cores that an elastic step was given at its start.
    share: Option<u64>,
    /// The part of `resources` that it has borrowed since.
    loan: Resources,
    /// Known once it has asked for more cores.
    memory_per_core: Option<u64>,
}

/// A host's part in one round of placing.
#[derive(Clone, Copy, Default)]
struct Round {
    passed_over: usize,
    /// What less urgent requests may still take without starving one that is waiting here.
    spare: Option<Resources>,
}

#[derive(Default)]
pub(super) struct Pool {
    machines: Vec<Machine>,
    step_limit: Option<usize>,
    waiting: BTreeMap<RequestId, Demand>,
    placed: BTreeMap<RequestId, Option<usize>>,
    /// How many of `waiting` could start with every core taken. With none, placing can stop early.
    waiting_for_no_cores: usize,
    /// The requests with a [`Demand::default_limit`] that are waiting, and that are placed.
    waiting_with_limit: usize,
    placed_with_limit: BTreeSet<RequestId>,
    asked: u64,
}

impl Pool {
    pub(super) fn new(step_limit: Option<usize>) -> Self {
        Self { step_limit, ..Self::default() }
    }

    pub(super) fn set_hosts(&mut self, hosts: impl IntoIterator<Item = Option<Resources>>) {
        let machine = |total: Option<Resources>| match total {
            Some(total) => Machine { total, ..Machine::default() },
            None => Machine { lost: true, ..Machine::default() },
        };
        self.machines = hosts.into_iter().map(machine).collect();
    }

    pub(super) fn set_taken(&mut self, taken: &[Resources]) {
        self.machines.iter_mut().zip(taken).for_each(|(machine, &taken)| machine.taken = taken);
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// For each host, what is held there, and what the most urgent request that waits for room
    /// there needs.
    pub(super) fn shares(&self) -> Vec<(Resources, Option<Resources>)> {
        let is_limited = self.step_limit.is_some_and(|limit| self.placed.len() >= limit);
        let share = |(host, machine): (usize, &Machine)| {
            let mut demands = self.waiting.values().take(LOOKAHEAD * self.machines.len());
            let next = demands.find(|demand| {
                demand.hosts.binary_search(&host).is_ok()
                    && machine.total.covers(demand.declared)
                    && !self.is_at_limit(demand)
            });
            let need = next.map(|demand| demand.on(machine.total));
            (machine.used, need.filter(|_| !is_limited && !machine.lost))
        };
        self.machines.iter().enumerate().map(share).collect()
    }

    pub(super) fn ask(
        &mut self,
        step: usize,
        urgency: Duration,
        mut demand: Demand,
    ) -> Result<RequestId, NeverFits> {
        if !self.could_fit(&demand) {
            return Err(NeverFits);
        }
        demand.hosts.sort_unstable();
        // `-j` replaces the cores as the limit on steps that declare none.
        if self.step_limit.is_some() || demand.hosts.is_empty() {
            demand.assumed.millicores = 0;
        }
        self.waiting_for_no_cores += usize::from(demand.needs_no_cores());
        demand.default_limit = demand.default_limit.filter(|_| self.step_limit.is_none());
        self.waiting_with_limit += usize::from(demand.default_limit.is_some());
        self.asked += 1;
        let id = RequestId { urgency: Reverse(urgency), step, serial: self.asked };
        self.waiting.insert(id, demand);
        Ok(id)
    }

    /// Ends a request, whether it is waiting or placed.
    pub(super) fn release(&mut self, id: RequestId) {
        self.withdraw(id);
        self.placed_with_limit.remove(&id);
        if let Some(Some(host)) = self.placed.remove(&id) {
            let machine = &mut self.machines[host];
            machine.used = machine.used - machine.held.remove(&id).unwrap_or_default().resources;
        }
    }

    /// Stops using `host`, and ends the waiting requests that no other host can serve.
    pub(super) fn lose(&mut self, host: usize) -> Vec<RequestId> {
        self.machines[host].lost = true;
        let unplaceable = self.waiting.iter().filter(|(_, demand)| !self.could_fit(demand));
        let unplaceable: Vec<RequestId> = unplaceable.map(|(&id, _)| id).collect();
        for &id in &unplaceable {
            self.release(id);
        }
        unplaceable
    }

    /// Places every request that can start now. `competitors` says among how many steps an elastic
    /// one must share the cores, and nothing for a step that is not elastic.
    pub(super) fn place(
        &mut self,
        competitors: impl Fn(usize) -> Option<usize>,
    ) -> Vec<(RequestId, Placement)> {
        let mut rounds = vec![Round::default(); self.machines.len()];
        let mut open: Vec<usize> = (0..self.machines.len()).collect();
        let mut placements = Vec::new();
        let mut cursor = Bound::Unbounded;
        while self.step_limit.is_none_or(|limit| self.placed.len() < limit) {
            open.retain(|&host| {
                let machine = &self.machines[host];
                let has_room = machine.free().millicores > 0 || self.waiting_for_no_cores > 0;
                has_room && !machine.lost && rounds[host].passed_over < LOOKAHEAD
            });
            if open.is_empty() && self.waiting_for_no_cores == 0 {
                break;
            }
            let mut rest = self.waiting.range((cursor, Bound::Unbounded));
            let Some((&id, demand)) = rest.next() else { break };
            cursor = Bound::Excluded(id);
            if self.is_at_limit(demand) {
                if self.waiting_with_limit == self.waiting.len() {
                    break;
                }
                continue;
            }

            let usable = open.iter().copied().filter(|host| {
                demand.hosts.binary_search(host).is_ok()
                    && self.machines[*host].total.covers(demand.declared)
            });
            let usable: Vec<usize> = usable.collect();
            let host = self.choose(demand, &usable, &rounds);
            if host.is_none() && !demand.hosts.is_empty() {
                self.pass_over(id, demand, &usable, &mut rounds);
                continue;
            }
            let competitors = competitors(id.step);
            placements.push((id, self.allocate(id, host, competitors, &mut rounds)));
        }
        while let Some((id, host)) = self.oversubscribe(&competitors) {
            placements.push((id, self.allocate(id, Some(host), competitors(id.step), &mut rounds)));
        }
        placements
    }

    /// The most urgent request and a full host for it, once fewer elastic steps remain than twice
    /// the cores. Three steps on two cores then take one and a half times as long as one, not twice.
    fn oversubscribe(
        &self,
        competitors: impl Fn(usize) -> Option<usize>,
    ) -> Option<(RequestId, usize)> {
        let (&id, demand) = self.waiting.first_key_value()?;
        let competitors = competitors(id.step)?;
        let is_near_the_end = competitors as u64 * 1000 < 2 * self.live_millicores();
        if !is_near_the_end || self.step_limit.is_some() || !demand.can_oversubscribe() {
            return None;
        }
        let is_open = |&host: &usize| {
            let machine = &self.machines[host];
            (machine.held.len() as u64) < self.competitors_on(host, competitors)
                && machine.can_be_oversubscribed_by(id, demand.on(machine.total))
        };
        Some((id, demand.oversubscribable.iter().copied().find(is_open)?))
    }

    fn is_at_limit(&self, demand: &Demand) -> bool {
        demand.default_limit.is_some_and(|limit| self.placed_with_limit.len() >= limit)
    }

    fn could_fit(&self, demand: &Demand) -> bool {
        let mut machines = demand.hosts.iter().map(|&host| &self.machines[host]);
        demand.hosts.is_empty()
            || machines.any(|machine| !machine.lost && machine.total.covers(demand.declared))
    }

    /// The host with room that has the image, or else the one with the most room.
    fn choose(&self, demand: &Demand, usable: &[usize], rounds: &[Round]) -> Option<usize> {
        let has_room = |&host: &usize| {
            let need = demand.on(self.machines[host].total);
            self.machines[host].free().covers(need)
                && rounds[host].spare.is_none_or(|spare| spare.covers(need))
        };
        usable.iter().copied().filter(has_room).max_by_key(|&host| {
            let machine = &self.machines[host];
            let room = (machine.free().millicores, Reverse(machine.held.len()));
            (demand.preferred.contains(&host), room, Reverse(host))
        })
    }

    /// Lets less urgent requests go first, but on one host only as far as leaves room for this
    /// one once the more urgent have finished.
    fn pass_over(&self, id: RequestId, demand: &Demand, usable: &[usize], rounds: &mut [Round]) {
        let unclaimed = usable.iter().filter(|&&host| rounds[host].spare.is_none());
        if let Some(&host) = unclaimed.max_by_key(|&&host| self.machines[host].free().millicores) {
            let machine = &self.machines[host];
            let less_urgent = machine.held.range(id..).map(|(_, held)| held.resources);
            rounds[host].spare =
                Some(less_urgent.fold(machine.total - demand.on(machine.total), Sub::sub));
        }
        for &host in usable {
            rounds[host].passed_over += 1;
        }
    }

    fn allocate(
        &mut self,
        id: RequestId,
        host: Option<usize>,
        competitors: Option<usize>,
        rounds: &mut [Round],
    ) -> Placement {
        let demand = self.withdraw(id).unwrap_or_default();
        self.placed.insert(id, host);
        self.placed_with_limit.extend(demand.default_limit.map(|_| id));
        let Some(index) = host else { return Placement { host, cores: 1 } };

        let mut need = demand.on(self.machines[index].total);
        let mut millicores = need.millicores;
        if let (0, Some(competitors)) = (demand.declared.millicores, competitors) {
            millicores =
                self.machines[index].total.millicores / self.competitors_on(index, competitors);
            if self.step_limit.is_none() {
                let free = self.machines[index].free().millicores;
                let room = rounds[index].spare.map_or(free, |spare| spare.millicores.min(free));
                millicores = (millicores.min(room) / 1000 * 1000).max(need.millicores);
                need.millicores = millicores;
            }
        }
        let can_oversubscribe = competitors.is_some() && demand.can_oversubscribe();
        let machine = &mut self.machines[index];
        machine.used = machine.used + need;
        let cores = (millicores / 1000).max(1);
        let share = (competitors.is_some() && demand.declared.millicores == 0).then_some(cores);
        machine.held.insert(
            id,
            Allocation { resources: need, can_oversubscribe, share, ..Allocation::default() },
        );
        rounds[index].spare = rounds[index].spare.map(|spare| spare - need);
        Placement { host, cores: cores as usize }
    }

    /// How many of `competitors` fall to `host`, when they are spread over the hosts by their size.
    fn competitors_on(&self, host: usize, competitors: usize) -> u64 {
        let competitors =
            self.step_limit.map_or(competitors, |limit| competitors.min(limit)) as u64;
        let here = self.machines[host].total.millicores;
        (competitors * here).div_ceil(self.live_millicores().max(1)).max(1)
    }

    fn live_millicores(&self) -> u64 {
        let live = self.machines.iter().filter(|machine| !machine.lost);
        live.map(|machine| machine.total.millicores).sum()
    }

    fn withdraw(&mut self, id: RequestId) -> Option<Demand> {
        let demand = self.waiting.remove(&id)?;
        self.waiting_for_no_cores -= usize::from(demand.needs_no_cores());
        self.waiting_with_limit -= usize::from(demand.default_limit.is_some());
        Some(demand)
    }
}

impl Machine {
    fn free(&self) -> Resources {
        self.total - self.used - self.taken
    }

    /// Whether a request may run beside all that is here, with fewer cores than there are steps.
    /// Beside a step over twice as long, it would only delay the end.
    fn can_be_oversubscribed_by(&self, id: RequestId, need: Resources) -> bool {
        let forbids = |(other, held): (&RequestId, &Allocation)| {
            !held.can_oversubscribe || other.urgency.0 / 2 > id.urgency.0
        };
        let twice_the_cores = Resources { millicores: 2 * self.total.millicores, ..self.total };
        let is_ours = !self.lost && self.taken == Resources::default();
        is_ours && twice_the_cores.covers(self.used + need) && !self.held.iter().any(forbids)
    }
}
