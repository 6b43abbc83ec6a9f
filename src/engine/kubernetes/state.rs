//! What a pod's status means for its job. The Job itself reads "running" through most of these.

use k8s_openapi::api::core::v1::{ContainerState, PodStatus};
use serde::Deserialize;

use super::description::CONTAINER;
use crate::error::Problem;
use crate::network::ErrorClass;

/// A pod, with no more of its specification than is needed.
pub type ListedPod = kube::api::Object<Placement, PodStatus>;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node_name: Option<String>,
}

#[derive(Clone, Debug)]
pub enum PodState {
    /// The Job has no pod yet.
    NoPod,
    /// Something is in its way that may go, such as other pods.
    Blocked(String),
    /// The pod, by name, has a node.
    Starting(String),
    Running(String),
    OutOfMemory,
    /// With an unreachable fault if another pod may fare better.
    Ended(Problem),
}

impl PodState {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::OutOfMemory | Self::Ended(_))
    }

    /// Ended in a way that is worth another pod.
    pub fn lost(what: impl Into<String>) -> Self {
        Self::Ended(Problem::unreachable(what))
    }

    pub fn of(pod: &ListedPod) -> Self {
        let name = pod.metadata.name.clone().unwrap_or_default();
        let status = pod.status.clone().unwrap_or_default();
        let condition = |kind: &str, value: &str| {
            let mut all = status.conditions.iter().flatten();
            let found =
                all.find(|condition| condition.type_ == kind && condition.status == value)?;
            Some(message_or_reason(&found.reason, &found.message))
        };
        if status.reason.as_deref() == Some("Evicted") {
            return Self::lost(format!(
                "its pod was evicted: {}",
                message_or_reason(&None, &status.message)
            ));
        }
        if let Some(why) = condition("DisruptionTarget", "True") {
            return Self::lost(format!("its pod was evicted: {why}"));
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return Self::lost("its pod was deleted");
        }
        if status.reason.is_some() && status.phase.as_deref() == Some("Failed") {
            let why = message_or_reason(&status.reason, &status.message);
            return Self::lost(format!("its pod failed: {why}"));
        }
        if let Some(why) = condition("PodScheduled", "False") {
            return Self::Blocked(format!("its pod is unschedulable: {why}"));
        }
        let containers = [&status.init_container_statuses, &status.container_statuses];
        let state = containers.into_iter().flatten().flatten().find_map(|container| {
            Self::of_container(container.state.as_ref()?, container.name == CONTAINER, &name)
        });
        state.unwrap_or(Self::Starting(name))
    }

    fn of_container(state: &ContainerState, is_main: bool, pod: &str) -> Option<Self> {
        let cannot_start = |why: String| {
            let problem = Problem::failed(format!("its pod cannot start: {why}"));
            let hint = "on Kubernetes, a job's image needs /bin/sh, cat, dd, sleep and tar";
            Self::Ended(problem.hint(hint))
        };
        if let Some(end) = &state.terminated {
            let why = message_or_reason(&end.reason, &end.message);
            return match end.reason.as_deref() {
                Some("OOMKilled") => Some(Self::OutOfMemory),
                Some("StartError" | "ContainerCannotRun") => {
                    Some(cannot_start(message_or_reason(&None, &end.message)))
                }
                _ if is_main => Some(Self::lost(format!("its pod stopped: {why}"))),
                _ => (end.exit_code != 0).then(|| cannot_start(why)),
            };
        }
        let Some(waiting) = &state.waiting else {
            return (is_main && state.running.is_some()).then(|| Self::Running(pod.into()));
        };
        let why = message_or_reason(&None, &waiting.message);
        let cannot_pull = format!("the cluster cannot pull its image: {why}");
        match waiting.reason.as_deref()? {
            "ImagePullBackOff" => Some(Self::Blocked(cannot_pull)),
            "ErrImagePull" if ErrorClass::of_message(&why).is_worth_retrying() => {
                Some(Self::Blocked(cannot_pull))
            }
            "ErrImagePull" | "InvalidImageName" => {
                let hint = "if the registry needs a login, add `pull-secret=NAME` to the address";
                Some(Self::Ended(Problem::failed(cannot_pull).hint(hint)))
            }
            "CreateContainerConfigError" | "CreateContainerError" => {
                Some(Self::Ended(Problem::failed(format!("its pod cannot start: {why}"))))
            }
            _ => None,
        }
    }
}

/// The message, or else the reason, which is only a word.
fn message_or_reason(reason: &Option<String>, message: &Option<String>) -> String {
    let message = message.as_deref().filter(|message| !message.trim().is_empty());
    message.or(reason.as_deref()).unwrap_or("no reason was given").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The kubelet of the test beds has cgroup v1 and no pressure, so it never reports these.
    #[test]
    fn pressure_and_a_killed_container_are_told_apart() {
        let pod = |status| json!({ "metadata": {}, "spec": {}, "status": status }).to_string();
        let state = |status| PodState::of(&serde_json::from_str(&pod(status)).unwrap());
        let killed = |reason| {
            let state = json!({ "terminated": { "exitCode": 137, "reason": reason } });
            json!([{ "name": "job", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state }])
        };
        assert!(matches!(
            state(json!({ "containerStatuses": killed("OOMKilled") })),
            PodState::OutOfMemory
        ));
        let evicted = json!({ "reason": "Evicted", "message": "low on disk", "containerStatuses": killed("Error") });
        let PodState::Ended(problem) = state(evicted) else { panic!("it has ended") };
        assert_eq!(problem.message, "its pod was evicted: low on disk");
    }
}
