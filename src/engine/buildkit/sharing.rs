//! Sessions shared between builds, so that a folder which many of them read is sent once.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;

use super::build::Request;
use super::client::Client;
use super::session::{Attachables, Session, Transport};
use crate::digest::Digest;
use crate::files::Folder;

/// How many sessions stay open for builds that may yet come.
const MOST_IDLE: usize = 64;
const DOCKERFILE: &str = "dockerfile";

pub(super) type Pool = Mutex<HashMap<Digest, Arc<Session>>>;

/// The sessions that one build needs, kept open for as long as this is.
#[derive(Clone)]
pub struct Sessions {
    pub own: Arc<Session>,
    folders: Vec<Arc<Session>>,
}

impl Sessions {
    pub fn by_id(&self, id: &str) -> Option<&Session> {
        self.folders.iter().chain([&self.own]).map(Arc::as_ref).find(|session| session.id() == id)
    }

    pub fn send_failure(&self) -> Option<String> {
        self.folders.iter().chain([&self.own]).find_map(|session| session.send_failure())
    }
}

impl Client {
    /// Serves `attachables`, and tells `request` where to find its folders.
    pub async fn serve(&self, attachables: Attachables, request: &mut Request) -> Result<Sessions> {
        // No capability tells of `local-sessionid`, but this one came in the release after it.
        if !self.features().await?.has("exec.validexitcode") {
            return self.serve_as_one(attachables, request).await;
        }
        let mut folders = Vec::new();
        for (name, folder) in &attachables.folders {
            let folder = [(name.clone(), folder.clone())].into();
            let attachables = Attachables {
                folders: folder,
                sent: attachables.sent.clone(),
                withheld: attachables.withheld.clone(),
                ..Attachables::default()
            };
            let session = self.pooled(folders_key(&attachables), attachables).await?;
            request.options.insert(format!("local-sessionid:{name}"), session.id().into());
            folders.push(session);
        }
        // An older frontend knows only the build's own session, so that has the folders too.
        let own = Session::open(self.transport().await?, &folders_key(&attachables), attachables);
        Ok(Sessions { own: Arc::new(own), folders })
    }

    /// An older daemon reads folders only from a build's own session, so builds with the same
    /// folders and secrets share all of one.
    async fn serve_as_one(
        &self,
        mut attachables: Attachables,
        request: &mut Request,
    ) -> Result<Sessions> {
        // Serving Dockerfiles under other names lets more builds share, but shows in provenance.
        let may_rename = !self.features().await?.has("exporter.image.attestations");
        let dockerfile = if may_rename { attachables.folders.remove(DOCKERFILE) } else { None };
        let layouts = std::mem::take(&mut attachables.layouts);
        let context = attachables.folders.get("context").map(Folder::identity);
        let secrets: Vec<_> =
            attachables.secrets.iter().map(|(id, value)| (id, Digest::of(value))).collect();
        let agents = format!("{:?}", attachables.agents);
        let own = self
            .pooled(Digest::of_json(&(folders_key(&attachables), secrets, agents)), attachables)
            .await?;
        own.amend(|attachables| attachables.layouts.extend(layouts));
        if let Some(folder) = dockerfile {
            let mut name = DOCKERFILE.to_owned();
            if Some(folder.identity()) != context {
                name = format!("{DOCKERFILE}-{}", folder.identity().short());
                request.options.insert("dockerfilekey".into(), name.clone());
            }
            own.amend(|attachables| attachables.folders.extend([(name, folder)]));
        }
        Ok(Sessions { own, folders: Vec::new() })
    }

    async fn transport(&self) -> Result<Transport> {
        Ok(match self.node().engine_for_sessions().await? {
            Some(engine) => Transport::Direct(engine.clone()),
            None => Transport::Tunnel(self.connection().await?),
        })
    }

    async fn pooled(&self, key: Digest, attachables: Attachables) -> Result<Arc<Session>> {
        let mut pool = self.sessions.lock().await;
        if let Some(session) = pool.get(&key).filter(|session| !session.is_closed()) {
            return Ok(session.clone());
        }
        let is_idle = |session: &Arc<Session>| Arc::strong_count(session) == 1;
        if pool.values().filter(|session| is_idle(session)).count() >= MOST_IDLE {
            pool.retain(|_, session| !is_idle(session));
        }
        let session = Arc::new(Session::open(
            self.transport().await?,
            &folders_key(&attachables),
            attachables,
        ));
        pool.insert(key, session.clone());
        Ok(session)
    }
}

/// The daemon trusts sizes and times among folders with one key, so no two folders may share it.
fn folders_key(attachables: &Attachables) -> Digest {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let generation = |folder: &Folder| Some(attachables.sent.get(&folder.identity())?.generation());
    let folders = attachables
        .folders
        .iter()
        .map(|(name, folder)| (name, folder.identity(), generation(folder)));
    Digest::of_json(&(machine, folders.collect::<Vec<_>>()))
}
