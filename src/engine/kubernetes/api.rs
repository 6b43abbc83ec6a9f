//! The connection to a cluster's API server, and what its errors mean.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use tokio::sync::OnceCell;

use super::Settings;
use super::state::ListedPod;
use crate::environment::Environment;
use crate::error::Problem;
use crate::network::{ErrorClass, root_cause};

/// Nothing is read or dialled until the first request.
pub struct Server {
    name: String,
    context: Option<String>,
    namespace: Option<String>,
    environment: Environment,
    client: OnceCell<Client>,
}

impl Server {
    pub fn new(settings: &Settings, environment: &Environment) -> Self {
        Self {
            name: settings.name.clone(),
            context: settings.context.clone(),
            namespace: settings.namespace.clone(),
            environment: environment.clone(),
            client: OnceCell::new(),
        }
    }

    pub async fn client(&self) -> Result<&Client, Problem> {
        self.client.get_or_try_init(|| self.connect()).await.map_err(|error| {
            Problem::invalid(format!("cannot use {}: {}", self.name, error.root_cause()))
                .hint("`kubectl config get-contexts` lists the contexts that KUBECONFIG holds")
        })
    }

    /// Objects of the kind `K`, as plain JSON: reading them into their types is slow to compile.
    pub async fn api<K: Resource<DynamicType = ()>>(&self) -> Result<Api<DynamicObject>, Problem> {
        Ok(Api::default_namespaced_with(
            self.client().await?.clone(),
            &ApiResource::erase::<K>(&()),
        ))
    }

    pub async fn pods(&self) -> Result<Api<ListedPod>, Problem> {
        let kind = ApiResource::erase::<Pod>(&());
        Ok(Api::default_namespaced_with(self.client().await?.clone(), &kind))
    }

    pub fn explain(&self, error: kube::Error) -> Problem {
        let name = &self.name;
        let kube::Error::Api(status) = &error else {
            let root = root_cause(&error);
            return Problem::unreachable(format!("cannot reach the cluster {name}: {root}"))
                .hint("check that `kubectl` reaches it with the same context");
        };
        let message = format!("the cluster {name} answered: {}", status.message);
        match ErrorClass::of_kubernetes(&error) {
            ErrorClass::Unauthorized => {
                Problem::unreachable(message).hint("renew the login in your kubeconfig")
            }
            ErrorClass::Forbidden => Problem::failed(message)
                .hint("it needs the role in containers/kubernetes/rbac.yaml"),
            ErrorClass::Transient => Problem::unreachable(message),
            _ => Problem::failed(message),
        }
    }

    async fn connect(&self) -> Result<Client> {
        let mut config = match self.kubeconfig()? {
            None if self.context.is_none() && self.is_in_a_pod() => Config::incluster()?,
            found => {
                let options =
                    KubeConfigOptions { context: self.context.clone(), ..Default::default() };
                Config::from_custom_kubeconfig(found.unwrap_or_default(), &options).await?
            }
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        super::client::new(&config)
    }

    fn is_in_a_pod(&self) -> bool {
        self.environment.non_empty("KUBERNETES_SERVICE_HOST").is_some()
    }

    /// The files that `KUBECONFIG` lists, merged, or else the usual one.
    fn kubeconfig(&self) -> Result<Option<Kubeconfig>> {
        let paths: Vec<_> = match self.environment.non_empty("KUBECONFIG") {
            Some(list) => std::env::split_paths(list).collect(),
            None => {
                self.environment.home().map(|home| home.join(".kube/config")).into_iter().collect()
            }
        };
        let mut merged: Option<Kubeconfig> = None;
        for path in paths.into_iter().filter(|path| path.exists()) {
            // The parser's own message would quote the file, and so perhaps a token.
            let next = Kubeconfig::read_from(&path).map_err(|_| {
                anyhow::anyhow!("`{}` is unreadable, or not a kubeconfig", path.display())
            })?;
            merged = Some(merged.unwrap_or_default().merge(next)?);
        }
        Ok(merged)
    }
}
