//! Shares the hosts' cores and memory among requests, most urgent first. Pure: no clock, no tasks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Add, Bound, Sub};
use std::time::Duration;

/// How many requests may be passed over on a host in search of a smaller one that fits.
const LOOKAHEAD: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub millicores: u64,
    pub memory: u64,
}

impl Resources {
    pub fn new(cpus: f64, memory: u64) -> Self {
        Self { millicores: (cpus * 1000.0).round() as u64, memory }
    }

    fn covers(self, other: Self) -> bool {
        self.millicores >= other.millicores && self.memory >= other.memory
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { millicores: self.millicores + other.millicores, memory: self.memory + other.memory }
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_sub(other.millicores),
            memory: self.memory.saturating_sub(other.memory),
        }
    }
}

/// What a step asks for.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Where it can run. With no host, as on a remote builder, only `-j` holds it back.
    pub hosts: Vec<usize>,
    /// Where it would start soonest, as its image is there.
    pub preferred: Vec<usize>,
    /// What the user declared. Zero means undeclared.
    pub declared: Resources,
    /// What stands in for anything undeclared. It is cut down to what a host has.
    pub assumed: Resources,
}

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
    free: Resources,
    lost: bool,
    held: BTreeMap<RequestId, Resources>,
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
    asked: u64,
}

impl Pool {
    pub(super) fn new(step_limit: Option<usize>) -> Self {
        Self { step_limit, ..Self::default() }
    }

    pub(super) fn set_hosts(&mut self, hosts: impl IntoIterator<Item = Option<Resources>>) {
        let machine = |total: Option<Resources>| match total {
            Some(total) => Machine { total, free: total, ..Machine::default() },
            None => Machine { lost: true, ..Machine::default() },
        };
        self.machines = hosts.into_iter().map(machine).collect();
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
        self.waiting_for_no_cores += usize::from(needs_no_cores(&demand));
        self.asked += 1;
        let id = RequestId { urgency: Reverse(urgency), step, serial: self.asked };
        self.waiting.insert(id, demand);
        Ok(id)
    }

    /// Ends a request, whether it is waiting or placed.
    pub(super) fn release(&mut self, id: RequestId) {
        self.withdraw(id);
        if let Some(Some(host)) = self.placed.remove(&id) {
            let machine = &mut self.machines[host];
            machine.free = machine.free + machine.held.remove(&id).unwrap_or_default();
        }
    }

    /// Stops using `host`, and ends the waiting requests that no other host can serve.
    pub(super) fn lose(&mut self, host: usize) -> Vec<RequestId> {
        self.machines[host].lost = true;
        let stranded = self.waiting.iter().filter(|(_, demand)| !self.could_fit(demand));
        let stranded: Vec<RequestId> = stranded.map(|(&id, _)| id).collect();
        for &id in &stranded {
            self.release(id);
        }
        stranded
    }

    /// Places every request that can start now. `rivals` says among how many steps an elastic
    /// one must share the cores, and nothing for a step that is not elastic.
    pub(super) fn place(
        &mut self,
        rivals: impl Fn(usize) -> Option<usize>,
    ) -> Vec<(RequestId, Placement)> {
        let mut rounds = vec![Round::default(); self.machines.len()];
        let mut open: Vec<usize> = (0..self.machines.len()).collect();
        let mut placements = Vec::new();
        let mut cursor = Bound::Unbounded;
        while self.step_limit.is_none_or(|limit| self.placed.len() < limit) {
            open.retain(|&host| {
                let machine = &self.machines[host];
                let has_room = machine.free.millicores > 0 || self.waiting_for_no_cores > 0;
                has_room && !machine.lost && rounds[host].passed_over < LOOKAHEAD
            });
            if open.is_empty() && self.waiting_for_no_cores == 0 {
                break;
            }
            let mut rest = self.waiting.range((cursor, Bound::Unbounded));
            let Some((&id, demand)) = rest.next() else { break };
            cursor = Bound::Excluded(id);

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
            let rivals = rivals(id.step);
            placements.push((id, self.occupy(id, host, rivals, &mut rounds)));
        }
        placements
    }

    fn could_fit(&self, demand: &Demand) -> bool {
        let mut machines = demand.hosts.iter().map(|&host| &self.machines[host]);
        demand.hosts.is_empty()
            || machines.any(|machine| !machine.lost && machine.total.covers(demand.declared))
    }

    /// The host with room that has the image, or else the one with the most room.
    fn choose(&self, demand: &Demand, usable: &[usize], rounds: &[Round]) -> Option<usize> {
        let has_room = |&host: &usize| {
            let need = self.machines[host].need(demand);
            self.machines[host].free.covers(need)
                && rounds[host].spare.is_none_or(|spare| spare.covers(need))
        };
        usable.iter().copied().filter(has_room).max_by_key(|&host| {
            let machine = &self.machines[host];
            let room = (machine.free.millicores, Reverse(machine.held.len()));
            (demand.preferred.contains(&host), room, Reverse(host))
        })
    }

    /// Lets less urgent requests go first, but on one host only as far as leaves room for this
    /// one once the more urgent have finished.
    fn pass_over(&self, id: RequestId, demand: &Demand, usable: &[usize], rounds: &mut [Round]) {
        let unclaimed = usable.iter().filter(|&&host| rounds[host].spare.is_none());
        if let Some(&host) = unclaimed.max_by_key(|&&host| self.machines[host].free.millicores) {
            let machine = &self.machines[host];
            let less_urgent = machine.held.range(id..).map(|(_, &held)| held);
            rounds[host].spare =
                Some(less_urgent.fold(machine.total - machine.need(demand), Sub::sub));
        }
        for &host in usable {
            rounds[host].passed_over += 1;
        }
    }

    fn occupy(
        &mut self,
        id: RequestId,
        host: Option<usize>,
        rivals: Option<usize>,
        rounds: &mut [Round],
    ) -> Placement {
        let demand = self.withdraw(id).unwrap_or_default();
        self.placed.insert(id, host);
        let Some(index) = host else { return Placement { host, cores: 1 } };

        let mut need = self.machines[index].need(&demand);
        let mut millicores = need.millicores;
        if let (0, Some(rivals)) = (demand.declared.millicores, rivals) {
            millicores = self.fair_share(index, rivals);
            if self.step_limit.is_none() {
                let free = self.machines[index].free.millicores;
                let room = rounds[index].spare.map_or(free, |spare| spare.millicores.min(free));
                millicores = (millicores.min(room) / 1000 * 1000).max(need.millicores);
                need.millicores = millicores;
            }
        }
        let machine = &mut self.machines[index];
        machine.free = machine.free - need;
        machine.held.insert(id, need);
        rounds[index].spare = rounds[index].spare.map(|spare| spare - need);
        Placement { host, cores: (millicores as usize / 1000).max(1) }
    }

    /// The millicores of one step on `host`, when `rivals` are spread over the hosts by their size.
    fn fair_share(&self, host: usize, rivals: usize) -> u64 {
        let rivals = self.step_limit.map_or(rivals, |limit| rivals.min(limit)) as u64;
        let live = self.machines.iter().filter(|machine| !machine.lost);
        let everywhere: u64 = live.map(|machine| machine.total.millicores).sum();
        let here = self.machines[host].total.millicores;
        here / (rivals * here).div_ceil(everywhere.max(1)).max(1)
    }

    fn withdraw(&mut self, id: RequestId) -> Option<Demand> {
        let demand = self.waiting.remove(&id)?;
        self.waiting_for_no_cores -= usize::from(needs_no_cores(&demand));
        Some(demand)
    }
}

impl Machine {
    fn need(&self, demand: &Demand) -> Resources {
        let pick = |field: fn(&Resources) -> u64| match field(&demand.declared) {
            0 => field(&demand.assumed).min(field(&self.total)),
            declared => declared,
        };
        Resources { millicores: pick(|it| it.millicores), memory: pick(|it| it.memory) }
    }
}

fn needs_no_cores(demand: &Demand) -> bool {
    demand.hosts.is_empty() || demand.declared.millicores + demand.assumed.millicores == 0
}
