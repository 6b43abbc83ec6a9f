//! The state of each step, and which steps can start when one ends.

use std::time::Duration;

/// A step as the scheduler sees it. Its dependencies come before it in the graph.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub dependencies: Vec<usize>,
    pub expected: Duration,
    /// Whether it is likely to ask for a slot, and so is worth a moment's wait.
    pub may_reserve: bool,
    /// Whether it can use any number of cores, and so takes a share of them.
    pub elastic: bool,
}

/// How a step ended, as far as the others are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Those that depend on it may start.
    Succeeded,
    Failed,
    /// It never started, because this step failed, on which it depends however indirectly.
    BlockedBy(usize),
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TaskState {
    /// For this many dependencies.
    Waiting(usize),
    Started,
    Ended(Ending),
}

pub struct Graph {
    tasks: Vec<Task>,
    dependents: Vec<Vec<usize>>,
    states: Vec<TaskState>,
}

impl Graph {
    pub fn new(tasks: Vec<Task>) -> Self {
        let mut dependents = vec![Vec::new(); tasks.len()];
        for (id, task) in tasks.iter().enumerate() {
            for &dependency in &task.dependencies {
                dependents[dependency].push(id);
            }
        }
        let states = tasks.iter().map(|task| TaskState::Waiting(task.dependencies.len())).collect();
        Self { tasks, dependents, states }
    }

    pub(super) fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// For each step, the expected time from its start to the end of all that follows it.
    pub(super) fn remaining_paths(&self) -> Vec<Duration> {
        let mut paths = vec![Duration::ZERO; self.tasks.len()];
        for id in (0..self.tasks.len()).rev() {
            let after = self.dependents[id].iter().map(|&next| paths[next]).max();
            paths[id] = self.tasks[id].expected + after.unwrap_or_default();
        }
        paths
    }

    /// Starts the steps that depend on nothing.
    pub(super) fn start(&mut self) -> Vec<usize> {
        (0..self.tasks.len()).filter(|&id| self.start_if_ready(id)).collect()
    }

    /// Ends `id` well, and starts the steps that waited only for it.
    pub(super) fn succeed(&mut self, id: usize) -> Vec<usize> {
        self.states[id] = TaskState::Ended(Ending::Succeeded);
        let mut ready = self.dependents[id].clone();
        ready.retain(|&next| {
            if let TaskState::Waiting(count) = &mut self.states[next] {
                *count -= 1;
            }
            self.start_if_ready(next)
        });
        ready
    }

    /// Ends `id` badly, and with it all that depends on it.
    pub(super) fn fail(&mut self, id: usize) -> Vec<(usize, Ending)> {
        self.states[id] = TaskState::Ended(Ending::Failed);
        let mut blocked = Vec::new();
        let mut pending = self.dependents[id].clone();
        while let Some(next) = pending.pop() {
            if matches!(self.states[next], TaskState::Waiting(_)) {
                self.states[next] = TaskState::Ended(Ending::BlockedBy(id));
                blocked.push((next, Ending::BlockedBy(id)));
                pending.extend(&self.dependents[next]);
            }
        }
        blocked
    }

    /// Ends every step that has not ended.
    pub(super) fn cancel(&mut self) -> Vec<usize> {
        let mut open: Vec<usize> = (0..self.tasks.len()).collect();
        open.retain(|&id| !matches!(self.states[id], TaskState::Ended(_)));
        for &id in &open {
            self.states[id] = TaskState::Ended(Ending::Cancelled);
        }
        open
    }

    fn start_if_ready(&mut self, id: usize) -> bool {
        let is_ready = self.states[id] == TaskState::Waiting(0);
        if is_ready {
            self.states[id] = TaskState::Started;
        }
        is_ready
    }
}
