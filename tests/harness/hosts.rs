//! Other machines: a second engine and the ways to it, and a Kubernetes cluster.

use std::process::{Command, Stdio};

use serde_json::json;

use super::{Engine, Outcome, Project, bed, tool, unique};

impl Engine {
    /// Another like [`Engine::modern`], which is also served over TLS and ssh.
    pub fn second() -> Self {
        Self { host: bed("VBAKE_TEST_SECOND_ENGINE") }
    }
}

impl Project {
    /// Gives it the client certificate that the second engine demands.
    pub fn with_certificates(self) -> Self {
        self.env("DOCKER_TLS_VERIFY", "1").env("DOCKER_CERT_PATH", bed("VBAKE_TEST_CERTIFICATES"))
    }

    /// Points it at the second engine, over TLS.
    pub fn over_tls(self) -> Self {
        self.on(&Engine { host: bed("VBAKE_TEST_TLS_ENGINE") }).with_certificates()
    }

    /// Points it at the second engine, over ssh.
    pub fn over_ssh(self) -> Self {
        let path = format!("{}:{}", bed("VBAKE_TEST_SSH_PATH"), std::env::var("PATH").unwrap());
        self.on(&Engine { host: bed("VBAKE_TEST_SSH_ENGINE") }).env("PATH", path)
    }

    /// Lets it use `k8s://vbake/builds`, with images from the machine's engine.
    pub fn beside_cluster(self) -> Self {
        self.on(&Engine::machine()).env("KUBECONFIG", bed("VBAKE_TEST_KUBECONFIG"))
    }
}

/// A namespace for one test, in which the context `vbake` has the shipped role and no more.
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self { name: unique("namespace") };
        let role = concat!(env!("CARGO_MANIFEST_DIR"), "/containers/kubernetes/rbac.yaml");
        namespace.kubectl(&format!("create namespace {}", namespace.name)).ok();
        namespace.kubectl(&format!("apply --filename '{role}'")).ok();
        namespace
            .kubectl("create rolebinding tests --role vbake --serviceaccount builds:vbake")
            .ok();
        namespace.kubectl("wait --for create serviceaccount/default --timeout 120s").ok();
        namespace
    }

    pub fn address(&self, options: &str) -> String {
        format!("k8s://vbake/{}?{options}", self.name)
    }

    /// Runs Kubernetes's own client there, as the administrator.
    pub fn kubectl(&self, arguments: &str) -> Outcome {
        let mut command = Command::new(tool("kubectl"));
        command.args(["--kubeconfig", &bed("VBAKE_TEST_KUBECONFIG"), "--cache-dir", ""]);
        command.args(["--namespace", &self.name]).args(shlex::split(arguments).unwrap());
        Outcome::of(command.stdin(Stdio::null()))
    }

    pub fn list(&self, kind: &str) -> Vec<serde_json::Value> {
        serde_json::from_value(
            self.kubectl(&format!("get {kind} -o json")).ok().json()["items"].take(),
        )
        .unwrap()
    }

    /// Evicts a pod as draining its node would.
    pub fn evict(&self, project: &Project, pod: &str) {
        let order =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod } });
        let file = project.outside("eviction.json");
        std::fs::write(&file, order.to_string()).unwrap();
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", self.name);
        self.kubectl(&format!("create --raw {path} --filename '{}'", file.display())).ok();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.kubectl(&format!("delete namespace {} --wait=false", self.name));
    }
}
