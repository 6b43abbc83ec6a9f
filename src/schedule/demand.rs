//! Amounts of cores and memory, and how much of them a step asks for.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u64,
    pub memory: u64,
}

impl Resources {
    pub fn new(cpus: f64, memory: u64) -> Self {
        Self { millicores: (cpus * 1000.0).round() as u64, memory }
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.millicores >= other.millicores && self.memory >= other.memory
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.saturating_add(other.millicores),
            memory: self.memory.saturating_add(other.memory),
        }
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
    /// Where it may run with more steps than there are cores, the best first.
    pub oversubscribable: Vec<usize>,
    /// What the user declared. Zero means undeclared.
    pub declared: Resources,
    /// What stands in for anything undeclared. It is cut down to what a host has.
    pub assumed: Resources,
    /// Without `-j`, how many of the steps that set this may run at once.
    pub default_limit: Option<usize>,
}

impl Demand {
    /// What it takes on a host of this size.
    pub(super) fn on(&self, host: Resources) -> Resources {
        let pick = |field: fn(&Resources) -> u64| match field(&self.declared) {
            0 => field(&self.assumed).min(field(&host)),
            declared => declared,
        };
        Resources { millicores: pick(|it| it.millicores), memory: pick(|it| it.memory) }
    }

    pub(super) fn needs_no_cores(&self) -> bool {
        self.hosts.is_empty() || self.declared.millicores + self.assumed.millicores == 0
    }

    /// Whether more steps than cores would only slow it: it has reserved no cores, and its memory is known.
    pub(super) fn can_oversubscribe(&self) -> bool {
        self.declared.millicores == 0 && (self.declared + self.assumed).memory > 0
    }
}
