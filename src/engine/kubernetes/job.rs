//! The life of one Kubernetes Job: made, watched until its pod runs and afterwards, and deleted.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::future::ready;
use futures::stream::{self, BoxStream};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Event;
use kube::api::{DeleteParams, DynamicObject, ListParams, WatchEvent, WatchParams};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Cluster;
use super::description::Description;
use super::state::{ListedPod, PodState};
use crate::engine::host::ContainerSpec;
use crate::error::{Fault, Problem};
use crate::network::ErrorClass;
use crate::units;

const POLL: Duration = Duration::from_secs(2);
/// From getting a node to running, which includes pulling an image of tens of gigabytes.
const START_DEADLINE: Duration = Duration::from_secs(3600);

/// Dropping it deletes the Job, and with it the pod.
pub struct SubmittedJob {
    cluster: Cluster,
    name: String,
    pub state: watch::Receiver<PodState>,
    _drop_guard: DropGuard,
}

impl SubmittedJob {
    pub fn new(cluster: &Cluster, description: &Description<'_>) -> Result<Self> {
        let name = name(&description.spec.creator.step);
        let job = serde_json::from_value(description.job(&name))?;
        let (sender, state) = watch::channel(PodState::NoPod);
        let dropped = CancellationToken::new();
        let managing = manage(cluster.clone(), name.clone(), job, sender, dropped.clone());
        cluster.cleanups.spawn(managing);
        Ok(Self { cluster: cluster.clone(), name, state, _drop_guard: dropped.drop_guard() })
    }

    /// Waits until the pod runs, and gives its name.
    pub async fn running(&mut self, spec: &ContainerSpec) -> Result<String, Problem> {
        let timeout = self.cluster.settings.pending_timeout;
        let (mut blocked_since, mut starting_since) = (Instant::now(), Instant::now());
        let mut is_stuck = false;
        loop {
            let state = self.state.borrow_and_update().clone();
            let (cause, has_node) = match state {
                PodState::Running(pod) => return Ok(pod),
                PodState::Ended(problem) => return Err(problem),
                PodState::OutOfMemory => {
                    return Err(Problem::failed("its pod ran out of memory as it started")
                        .hint("raise `memory`"));
                }
                PodState::Blocked(why) => (Some(why), false),
                PodState::Starting(pod) if is_stuck => (self.last_warning(&pod).await, true),
                PodState::Starting(_) => (None, true),
                PodState::NoPod if is_stuck => (self.why_no_pod().await?, false),
                PodState::NoPod => (None, false),
            };
            // While other pods of this run hold the resources, waiting for them is only queueing.
            if has_node || !self.cluster.placed_pods.is_empty() {
                blocked_since = Instant::now();
            }
            if !has_node {
                starting_since = Instant::now();
            }
            if let Some(why) = &cause {
                spec.report_wait(why);
            }
            if is_stuck
                && (blocked_since.elapsed() > timeout || starting_since.elapsed() > START_DEADLINE)
            {
                let why = cause.unwrap_or("its pod has not started".into());
                let waited = units::duration(if has_node { START_DEADLINE } else { timeout });
                let hint = "check `cpus`, `memory` and the address's options, or raise its `pending-timeout`";
                return Err(Problem::failed(format!("after {waited}, {why}")).hint(hint));
            }
            is_stuck = tokio::time::timeout(POLL, self.state.changed()).await.is_err();
        }
    }

    /// Fails if the reason is not worth waiting for.
    async fn why_no_pod(&self) -> Result<Option<String>, Problem> {
        let Some(warning) = self.last_warning(&self.name).await else { return Ok(None) };
        let why = format!("the cluster will not make its pod: {warning}");
        let may_change = ErrorClass::of_kubernetes_warning(&warning).is_worth_retrying();
        if may_change { Ok(Some(why)) } else { Err(Problem::failed(why)) }
    }

    async fn last_warning(&self, object: &str) -> Option<String> {
        let selector = format!("involvedObject.name={object},type=Warning");
        let events = self.cluster.server.api::<Event>().await.ok()?;
        let last = events.list(&ListParams::default().fields(&selector)).await.ok()?.items.pop()?;
        last.data["message"].as_str().map(String::from)
    }
}

/// Creates the Job, follows it, and deletes it once it is `dropped`.
async fn manage(
    cluster: Cluster,
    name: String,
    job: DynamicObject,
    state: watch::Sender<PodState>,
    dropped: CancellationToken,
) {
    // Creating is never cancelled, so that deleting cannot overtake it.
    let created = async {
        let jobs = cluster.server.api::<Job>().await?;
        jobs.create(&Default::default(), &job).await.map_err(|error| cluster.server.explain(error))
    };
    let outcome = match created.await {
        Ok(_) => dropped.run_until_cancelled(follow(&cluster, &name, &state)).await,
        Err(problem) => Some(Err(problem)),
    };
    if let Some(Err(problem)) = outcome {
        state.send_replace(PodState::Ended(problem));
    }
    dropped.cancelled().await;
    delete(cluster, name).await;
}

/// Keeps `state` current until it is final. A watch can end or fail at any time, and the list that
/// starts the next one shows what was missed.
async fn follow(
    cluster: &Cluster,
    job: &str,
    state: &watch::Sender<PodState>,
) -> Result<(), Problem> {
    let mut _token = None;
    loop {
        let has_had_pod = !matches!(*state.borrow(), PodState::NoPod);
        let mut changes = match changes(cluster, job, has_had_pod).await {
            Ok(changes) => changes,
            Err(problem) if problem.fault == Fault::Unreachable => stream::empty().boxed(),
            Err(problem) => return Err(problem),
        };
        while let Some((now, has_node)) = changes.next().await {
            let is_working =
                has_node && matches!(now, PodState::Starting(_) | PodState::Running(_));
            _token = is_working.then(|| cluster.placed_pods.token());
            let is_final = now.is_final();
            state.send_replace(now);
            if is_final {
                return Ok(());
            }
        }
        tokio::time::sleep(POLL / 2).await;
    }
}

/// The state of the Job's pod, now and as it changes, and whether it has a node.
async fn changes(
    cluster: &Cluster,
    job: &str,
    has_had_pod: bool,
) -> Result<BoxStream<'static, (PodState, bool)>, Problem> {
    let (pods, label) = (cluster.server.pods().await?, format!("job-name={job}"));
    let explain = |error| cluster.server.explain(error);
    let listed = pods.list(&ListParams::default().labels(&label)).await.map_err(explain)?;
    let version = listed.metadata.resource_version.unwrap_or_default();
    let watched =
        pods.watch(&WatchParams::default().labels(&label), &version).await.map_err(explain)?;

    let state_of = |pod: &ListedPod| (PodState::of(pod), pod.spec.node_name.is_some());
    let gone = || (PodState::lost("its pod was evicted or deleted"), false);
    let first = listed.items.first().map(state_of).or(has_had_pod.then(gone));
    let unbroken =
        watched.take_while(|event| ready(!matches!(event, Err(_) | Ok(WatchEvent::Error(_)))));
    let later = unbroken.filter_map(move |event| {
        ready(match event {
            Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => Some(state_of(&pod)),
            Ok(WatchEvent::Deleted(pod)) => {
                Some(state_of(&pod)).filter(|(last, _)| last.is_final()).or(Some(gone()))
            }
            _ => None,
        })
    });
    Ok(stream::iter(first).chain(later).boxed())
}

/// One that cannot be deleted ends by itself, once its idle shell is silent.
pub async fn delete(cluster: Cluster, name: String) {
    if let Ok(jobs) = cluster.server.api::<Job>().await {
        let _ = jobs.delete(&name, &DeleteParams::background()).await;
    }
}

fn name(step: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let step: String = step.chars().take(36).map(plain).collect();
    format!("vbake-{step}-{:08x}", uuid::Uuid::new_v4().as_fields().0)
}
