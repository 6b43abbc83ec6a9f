//! One build, open on the daemon: its frontend runs, its result is evaluated, then it is exported.
//!
//! Until it is finished or dropped, a build keeps all that it has computed alive, and other builds
//! that reach the same operations share the results.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use bollard_buildkit_proto::google::rpc;
use bollard_buildkit_proto::moby::buildkit::v1 as proto;
use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt, Shared, try_join_all};
use futures::{TryFutureExt, TryStreamExt};
use prost::Message;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::failure::explain;
use super::solved::Solved;
use super::status::{Status, Vertex};
use super::wire::{self, Attributes, Backend};
use crate::error::Problem;
use crate::network::ErrorClass;

/// How long to wait for more status once a build has ended.
const STATUS_GRACE: Duration = Duration::from_secs(2);

/// What to build.
#[derive(Clone, Default)]
pub struct Request {
    pub frontend: String,
    pub options: Attributes,
    /// Definitions from other builds, by the names that `options` use for them.
    pub inputs: BTreeMap<String, Bytes>,
    pub cache_imports: Vec<Backend>,
    pub entitlements: Vec<String>,
}

/// Where the result goes.
#[derive(Clone, Default)]
pub struct Exports {
    pub exporters: Vec<Backend>,
    pub cache_exports: Vec<Backend>,
    /// Leave no entry in the builder's history.
    pub internal: bool,
}

impl Exports {
    pub fn internal() -> Self {
        Self { internal: true, ..Self::default() }
    }
}

type Ending = Shared<BoxFuture<'static, Result<Attributes, tonic::Status>>>;

pub struct Build {
    id: String,
    builder: String,
    connection: Arc<Connection>,
    frontend: Request,
    ending: Ending,
    watching: Option<AbortOnDropHandle<()>>,
    /// The first operation that failed, as the status tells.
    failed_vertex: Arc<OnceLock<Vertex>>,
}

impl Build {
    pub(super) fn open(
        builder: &str,
        connection: Arc<Connection>,
        session: &str,
        request: &Request,
        exports: &Exports,
    ) -> Self {
        let id = super::fresh_id();
        let mut frontend = request.clone();
        if !request.cache_imports.is_empty() {
            let entry = |cache: &Backend| json!({"Type": cache.kind, "Attrs": cache.attributes});
            let imports = serde_json::Value::from_iter(request.cache_imports.iter().map(entry));
            frontend.options.insert("cache-imports".into(), imports.to_string());
        }
        let first = exports.exporters.first().cloned().unwrap_or_default();
        let solve = wire::Solve {
            id: id.clone(),
            first_exporter: first.kind,
            first_exporter_attributes: first.attributes,
            session: session.into(),
            options: frontend.options.clone(),
            cache: wire::Caches {
                exports: exports.cache_exports.clone(),
                imports: request.cache_imports.clone(),
            },
            entitlements: request.entitlements.clone(),
            internal: exports.internal,
            exporters: exports.exporters.clone(),
        };
        let solving = AbortOnDropHandle::new(tokio::spawn(run(connection.clone(), solve)));
        let ending = solving.map(|joined| {
            joined.unwrap_or_else(|error| Err(tonic::Status::from_error(error.into())))
        });
        let ending = ending.boxed().shared();
        Self {
            id,
            builder: builder.into(),
            connection,
            frontend,
            ending,
            watching: None,
            failed_vertex: Arc::default(),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Passes all status, from the start of the build, to `watcher`.
    pub fn watch(&mut self, watcher: mpsc::Sender<Status>) {
        let (connection, id, ending) =
            (self.connection.clone(), self.id.clone(), self.ending.clone());
        let failed_vertex = self.failed_vertex.clone();
        self.watching = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Err(status) =
                relay_status(&connection, &id, &ending, &watcher, &failed_vertex).await
            {
                if ErrorClass::of_buildkit(&status) != ErrorClass::Transient
                    || ending.peek().is_some()
                {
                    break;
                }
            }
        })));
    }

    /// Runs the frontend, which says what to do but does none of it yet.
    pub async fn solve(&mut self) -> Result<Solved, Problem> {
        let inputs = self.frontend.inputs.iter().map(|(name, definition)| wire::FrontendInput {
            name: name.clone(),
            definition: definition.clone(),
        });
        let solve = wire::FrontendSolve {
            frontend: self.frontend.frontend.clone(),
            options: self.frontend.options.clone(),
            allow_result: true,
            allow_definitions: true,
            inputs: inputs.collect(),
            ..Default::default()
        };
        let answer = self.ask("/moby.buildkit.v1.frontend.LLBBridge/Solve", solve).await;
        let answer: wire::FrontendAnswer = self.or_fail(answer).await?;
        Solved::decode(answer.result)
    }

    /// Takes a share in the results of `solved`, which another build has evaluated.
    pub async fn adopt(&mut self, solved: &Solved) -> Result<(), Problem> {
        for (_, definition) in solved.results() {
            let answer = self.evaluate_definition(definition, &[]).await;
            self.or_fail(answer).await?;
        }
        Ok(())
    }

    /// Does the work of `solved`, short of exporting it.
    pub async fn evaluate(&mut self, solved: &Solved) -> Result<(), Problem> {
        let each = solved.results().map(|(id, definition)| self.evaluate_one(id, definition));
        let evaluated = try_join_all(each).await;
        self.or_fail(evaluated).await.map(drop).map_err(|problem| self.locate(problem, solved))
    }

    /// Adds the stage that failed and, since Docker 20.10 does not say it, the line.
    fn locate(&self, mut problem: Problem, solved: &Solved) -> Problem {
        let Some(failed_vertex) = self.failed_vertex.get() else { return problem };
        if let Some((stage, _)) =
            failed_vertex.name.split_once("] ").filter(|(stage, _)| stage.starts_with('['))
        {
            problem.message = format!("{stage}] {}", problem.message);
        }
        problem.at(solved.place_of(&failed_vertex.digest))
    }

    async fn evaluate_one(&self, id: &str, definition: &Bytes) -> Result<(), tonic::Status> {
        let top = wire::RefPath { id: id.into(), path: ".".into() };
        match self.ask("/moby.buildkit.v1.frontend.LLBBridge/Evaluate", top).await {
            // Asking an old daemon about a file would do too, but then it mounts the result.
            Err(status) if ErrorClass::of_buildkit(&status) == ErrorClass::Unsupported => {
                self.evaluate_definition(definition, &self.frontend.cache_imports).await
            }
            outcome => outcome,
        }
    }

    async fn evaluate_definition(
        &self,
        definition: &Bytes,
        caches: &[Backend],
    ) -> Result<(), tonic::Status> {
        let solve = wire::FrontendSolve {
            definition: definition.clone(),
            cache_imports: caches.to_vec(),
            allow_result: true,
            evaluate: true,
            ..Default::default()
        };
        self.ask("/moby.buildkit.v1.frontend.LLBBridge/Solve", solve).await
    }

    /// The bytes of a file in the result, if it is there. The result must have been evaluated.
    pub async fn read(&self, solved: &Solved, path: &str) -> Result<Option<Bytes>, Problem> {
        let Some((id, _)) = solved.results().next() else { return Ok(None) };
        let file = wire::RefPath { id: id.into(), path: path.into() };
        match self.ask("/moby.buildkit.v1.frontend.LLBBridge/ReadFile", file).await {
            Ok(wire::Data { data }) => Ok(Some(data)),
            Err(status) if ErrorClass::of_buildkit(&status) == ErrorClass::NotFound => Ok(None),
            Err(status) => Err(explain(&status, &self.builder)),
        }
    }

    /// Builds what is left of `solved`, exports it, and gives the exporters' response.
    pub async fn finish(mut self, solved: &Solved) -> Result<Attributes, Problem> {
        let response = self.end(wire::Return { result: solved.encoded(), error: None }).await;
        response.map_err(|status| self.locate(explain(&status, &self.builder), solved))
    }

    /// Ends a build that has failed, so that its history and last lines of status are complete.
    async fn or_fail<T>(&mut self, outcome: Result<T, tonic::Status>) -> Result<T, Problem> {
        let status = match outcome {
            Ok(value) => return Ok(value),
            Err(status) => status,
        };
        let error = rpc::Status {
            code: status.code().into(),
            message: status.message().into(),
            ..rpc::Status::decode(status.details()).unwrap_or_default()
        };
        let ending = self.end(wire::Return { result: Bytes::new(), error: Some(error) });
        let _ = tokio::time::timeout(STATUS_GRACE * 10, ending).await;
        Err(explain(&status, &self.builder))
    }

    async fn end(&mut self, result: wire::Return) -> Result<Attributes, tonic::Status> {
        let returned: Result<(), _> =
            self.ask("/moby.buildkit.v1.frontend.LLBBridge/Return", result).await;
        if self.ending.peek().is_none() {
            returned?;
        }
        let response = self.ending.clone().await;
        if let Some(watching) = self.watching.take() {
            let _ = watching.await;
        }
        response
    }

    /// Calls the build's gateway. A build that the daemon refuses never gets one.
    pub(super) async fn ask<Q, A>(
        &self,
        method: &'static str,
        question: Q,
    ) -> Result<A, tonic::Status>
    where
        Q: Message + Clone + 'static,
        A: Message + Default + 'static,
    {
        let id = self.id.parse().expect("an id is made of letters and digits");
        let mut headers = tonic::metadata::MetadataMap::new();
        headers.insert("buildkit-controlapi-buildid", id);
        loop {
            let mut request = tonic::Request::new(question.clone());
            *request.metadata_mut() = headers.clone();
            tokio::select! {
                biased;
                Err(refusal) = self.ending.clone() => return Err(refusal),
                answer = self.connection.call(method, request) => match answer {
                    Err(status) if ErrorClass::of_buildkit(&status) == ErrorClass::Transient && self.ending.peek().is_none() => {}
                    answer => return answer,
                },
            }
        }
    }
}

async fn run(connection: Arc<Connection>, solve: wire::Solve) -> Result<Attributes, tonic::Status> {
    let method = "/moby.buildkit.v1.Control/Solve";
    let answer: proto::SolveResponse = connection.call(method, tonic::Request::new(solve)).await?;
    Ok(answer.exporter_response.into_iter().collect())
}

async fn relay_status(
    connection: &Connection,
    id: &str,
    ending: &Ending,
    watcher: &mpsc::Sender<Status>,
    failed_vertex: &OnceLock<Vertex>,
) -> Result<(), tonic::Status> {
    let request = tonic::Request::new(proto::StatusRequest { r#ref: id.into() });
    let updates = connection.subscribe("/moby.buildkit.v1.Control/Status", request);
    let mut updates = pin!(updates.try_flatten_stream());
    loop {
        let overdue = ending.clone().then(|_| tokio::time::sleep(STATUS_GRACE));
        let update: Option<proto::StatusResponse> = tokio::select! {
            update = updates.try_next() => update?,
            () = overdue => None,
        };
        let Some(status) = update.map(Status::from) else { return Ok(()) };
        if let Some(failed) = status.vertices.iter().find(|vertex| vertex.has_failed()) {
            failed_vertex.get_or_init(|| failed.clone());
        }
        let _ = watcher.send(status).await;
    }
}
