//! Which image a name means, and getting that very image to each host that needs it, once.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use futures::future::join_all;

use super::Fleet;
use crate::digest::Digest;
use crate::engine::docker::DockerHost;
use crate::engine::host::{Host, Image, until_unresponsive, within};
use crate::error::{Fault, Problem};
use crate::event::{Event, Events};
use crate::once::Once;

#[derive(Default)]
pub(super) struct Images {
    /// By host, name and platform.
    found: Once<(String, String, Option<String>), Option<Image>>,
    /// By name and platform.
    pulled: Once<(String, Option<String>), Image>,
    /// By the host's position and the content.
    placed: Once<(usize, Digest), Image>,
    /// The keys of `placed`, from the moment that placing begins.
    placing: Mutex<HashSet<(usize, Digest)>>,
}

impl Fleet {
    /// The image as the first host that has it knows it. That decides what the name means.
    pub async fn find_image(
        &self,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Option<Image>> {
        let mut out_of_reach = Vec::new();
        for host in &self.hosts {
            match self.find_on(&**host, reference, platform).await {
                Ok(Some(image)) => return Ok(Some(image)),
                Ok(None) => {}
                Err(problem) if problem.fault == Fault::Unreachable => out_of_reach.push(problem),
                Err(problem) => return Err(problem.into()),
            }
        }
        if out_of_reach.len() == self.hosts.len() {
            return Err(out_of_reach.swap_remove(0).into());
        }
        // Beside a cluster there may be no engine at all.
        Ok(self.find_on(&self.engine, reference, platform).await.unwrap_or_default())
    }

    pub async fn pull_image(
        &self,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Image, Problem> {
        let pulling = async {
            let mut hosts = self.fit_for(platform.unwrap_or_default()).await?.into_iter();
            let mut host = hosts.next().unwrap_or_default();
            loop {
                let pulled = self
                    .while_responsive(host, self.hosts[host].pull_image(reference, platform))
                    .await;
                match hosts.next() {
                    Some(next) if pulled.is_err() && self.is_lost(host).await => host = next,
                    _ => return pulled,
                }
            }
        };
        self.images.pulled.get((reference.into(), platform.map(Into::into)), pulling).await
    }

    /// Those of `hosts` that hold `image` already, or are getting it.
    pub async fn holding(&self, hosts: &[usize], image: &Image) -> Vec<usize> {
        let content = image.content.digest();
        let holds = async |&host: &usize| {
            let is_placing = self.placing().contains(&(host, content));
            (is_placing || self.copy_on(&*self.hosts[host], image).await.is_some()).then_some(host)
        };
        join_all(hosts.iter().map(holds)).await.into_iter().flatten().collect()
    }

    /// Makes sure that `host` holds `image`, and gives it as that host knows it.
    pub async fn place_image(&self, host: usize, image: &Image) -> Result<Image, Problem> {
        let (key, host) = ((host, image.content.digest()), &*self.hosts[host]);
        self.placing().insert(key);
        let copying = async {
            let copy = match self.copy_on(host, image).await {
                Some(copy) => copy,
                None => self.fetch(host, image).await?,
            };
            Ok(Image { name: image.name.clone(), ..copy })
        };
        self.images.placed.get(key, copying).await
    }

    /// From a registry if the image came from one, as that spares this machine's link, and else
    /// from an engine that has it.
    async fn fetch(&self, host: &dyn Host, image: &Image) -> Result<Image> {
        let lost = format!("no host that is left has the image `{}`", image.name);
        let mut failure =
            Problem::unreachable(lost).hint("run again, and it is built again").into();
        if image.pinned.contains('@') {
            match pull_same(host, &image.pinned, image).await {
                Ok(copy) => return Ok(copy),
                Err(error) => failure = error,
            }
        }
        for source in self.sources().filter(|source| source.name() != host.name()) {
            let Some(original) = self.original_on(source, image).await else { continue };
            let moved = tokio::select! {
                moved = transfer(&self.events, source, host, &original) => moved,
                error = until_unresponsive(source, self.deadline) => Err(error),
            };
            match moved {
                Err(error) if Fault::of(&error) == Fault::Unreachable => failure = error,
                moved => return moved,
            }
        }
        Err(failure)
    }

    fn sources(&self) -> impl Iterator<Item = &DockerHost> + Send {
        let live = self.live().filter_map(|host| self.engines.get(&host));
        live.chain(self.engines.is_empty().then_some(&self.engine))
    }

    /// The same content on `host`, under any name, as it was when that name was first asked for.
    async fn copy_on(&self, host: &dyn Host, image: &Image) -> Option<Image> {
        for name in host.names_of(image) {
            let found = self.find_on(host, &name, Some(image.platform())).await.ok()?;
            if let Some(found) = found.filter(|found| found.content == image.content) {
                return Some(found);
            }
        }
        None
    }

    /// As [`Self::copy_on`], but as it is now.
    async fn original_on(&self, source: &DockerHost, image: &Image) -> Option<Image> {
        for name in source.names_of(image) {
            let found = within(
                self.deadline,
                source.name(),
                source.find_image(&name, Some(image.platform())),
            )
            .await
            .ok()?;
            if let Some(found) = found.filter(|found| found.content == image.content) {
                return Some(Image { name: image.name.clone(), ..found });
            }
        }
        None
    }

    async fn find_on(
        &self,
        host: &dyn Host,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Option<Image>, Problem> {
        let finding = within(self.deadline, host.name(), host.find_image(reference, platform));
        let key = (host.name().into(), reference.into(), platform.map(Into::into));
        self.images.found.get(key, finding).await
    }

    fn placing(&self) -> MutexGuard<'_, HashSet<(usize, Digest)>> {
        self.images.placing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn transfer(
    events: &Events,
    source: &DockerHost,
    host: &dyn Host,
    image: &Image,
) -> Result<Image> {
    if let Some(published) = source.published_name(image).await?
        && let Ok(copy) = pull_same(host, &published, image).await
    {
        return Ok(copy);
    }
    // A host that can receive no image is refused before the move is announced.
    host.copy_name(&image.content)?;
    events.send(Event::Notice(format!("moving the image {} to {}", image.name, host.name())));
    same(host.receive_image(image, source).await?, image, host)
}

async fn pull_same(host: &dyn Host, published: &str, image: &Image) -> Result<Image> {
    same(Some(host.pull_image(published, Some(image.platform())).await?), image, host)
}

/// The job's key was made from `image`, so no other will do.
fn same(copy: Option<Image>, image: &Image, host: &dyn Host) -> Result<Image> {
    let differs =
        || Problem::failed(format!("`{}` became another image on {}", image.name, host.name()));
    Ok(copy.filter(|copy| copy.content == image.content).ok_or_else(differs)?)
}
