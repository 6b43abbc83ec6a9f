//! Runs a graph to its end, or to its cancellation.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::graph::{Ending, Graph};
use super::slots::{SlotRequester, Slots};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    CancelAll,
    KeepGoing,
}

/// Does the steps' work.
pub trait Worker {
    /// The work of one step, which says whether it succeeded. Dropping it cancels it.
    fn start(&self, id: usize, requester: SlotRequester) -> BoxFuture<'static, bool>;

    /// Called once for every step, after its work has returned or been dropped.
    fn ended(&self, id: usize, ending: Ending);
}

pub async fn drive(
    mut graph: Graph,
    slots: &Arc<Slots>,
    worker: &impl Worker,
    on_failure: OnFailure,
    interrupt: &CancellationToken,
) {
    let mut running = JoinSet::new();
    let mut step_of_task = HashMap::new();
    let mut ready = graph.start();
    let end = |id, ending| {
        worker.ended(id, ending);
        slots.step_ended(id);
    };
    loop {
        // All take their requesters first, so that none is served before a more urgent one asks.
        let requesters: Vec<_> = ready.drain(..).map(|id| (id, slots.requester(id))).collect();
        for (id, requester) in requesters {
            step_of_task.insert(running.spawn(worker.start(id, requester)).id(), id);
        }
        let joined = tokio::select! {
            biased;
            () = interrupt.cancelled() => break,
            joined = running.join_next_with_id() => joined,
        };
        let Some(joined) = joined else { break };
        let (task, succeeded) = joined.unwrap_or_else(|panic| (panic.id(), false));
        let id = step_of_task[&task];
        if succeeded {
            ready = graph.succeed(id);
            end(id, Ending::Succeeded);
            continue;
        }
        // Ending a step places others, and none should start only to be cancelled.
        if on_failure == OnFailure::CancelAll {
            slots.close();
        }
        end(id, Ending::Failed);
        for (blocked, ending) in graph.fail(id) {
            end(blocked, ending);
        }
        if on_failure == OnFailure::CancelAll {
            break;
        }
    }
    slots.close();
    running.shutdown().await;
    for id in graph.cancel() {
        end(id, Ending::Cancelled);
    }
}
