//! Lends the cores that finished steps leave idle to the elastic steps that are still running.
//!
//! A loan is reserved like any allocation, with the memory that its compiles will take, so other
//! steps and processes see it. It is returned as soon as anything else needs the host.

use super::{Allocation, Machine, Pool, RequestId};
use crate::schedule::demand::Resources;

impl Pool {
    /// How many cores a running step should use now. Any increase is reserved already. After a
    /// decrease, the step calls [`Self::return_loan`] once it has stopped using the rest.
    pub(in crate::schedule) fn rebalance(
        &mut self,
        id: RequestId,
        memory_per_core: u64,
    ) -> Option<usize> {
        let index = (*self.placed.get(&id)?)?;
        let is_awaited = self.waiting.values().any(|it| it.hosts.binary_search(&index).is_ok());
        let host = &mut self.machines[index];
        let own = host.held.get_mut(&id)?;
        let (share, cores) = (own.share?, own.cores());
        own.memory_per_core = Some(memory_per_core);

        let load = host.held.values().map(Allocation::load).fold(host.taken, |sum, it| sum + it);
        if is_awaited || !host.total.covers(load) {
            return Some(share as usize);
        }
        let idle = host.total - load;
        let extra = (host.fair_share(idle).saturating_sub(cores))
            .min(idle.millicores / 1000)
            .min(idle.memory / memory_per_core.max(1));
        let loan = Resources { millicores: extra * 1000, memory: extra * memory_per_core };
        host.used = host.used + loan;
        let own = host.held.get_mut(&id)?;
        (own.resources, own.loan) = (own.resources + loan, own.loan + loan);
        Some(own.cores() as usize)
    }

    pub(in crate::schedule) fn return_loan(&mut self, id: RequestId) {
        let Some(&Some(index)) = self.placed.get(&id) else { return };
        let host = &mut self.machines[index];
        let Some(own) = host.held.get_mut(&id) else { return };
        let loan = std::mem::take(&mut own.loan);
        (own.resources, host.used) = (own.resources - loan, host.used - loan);
    }
}

impl Machine {
    /// The cores that each borrower would have, if they divided theirs and the `idle` ones evenly.
    fn fair_share(&self, idle: Resources) -> u64 {
        let borrowers = self.held.values().filter(|it| it.memory_per_core.is_some());
        let (count, cores) =
            borrowers.fold((0, 0), |(count, sum), it| (count + 1, sum + it.cores()));
        (cores + idle.millicores / 1000).div_ceil(count.max(1))
    }
}

impl Allocation {
    fn cores(&self) -> u64 {
        self.share.unwrap_or(0) + self.loan.millicores / 1000
    }

    /// What it really uses. That is more than it has reserved under `-j`, which reserves no cores,
    /// and in a step's first run, which reserves no memory.
    fn load(&self) -> Resources {
        let memory = self.cores().saturating_mul(self.memory_per_core.unwrap_or(0));
        Resources {
            millicores: self.resources.millicores.max(self.cores() * 1000),
            memory: self.resources.memory.max(memory),
        }
    }
}
