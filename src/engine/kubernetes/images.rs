//! Images as a cluster gets them: from a registry, by digest.

use anyhow::Result;
use serde::Deserialize;

use super::Cluster;
use crate::engine::host::{Host, Image, ImageContent, is_local_name, same_platform};
use crate::error::Problem;
use crate::registry::{Descriptor, Platform, Reference};

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Defaults>,
    rootfs: Layers,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Defaults {
    env: Option<Vec<String>>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Option<Vec<String>>,
}

/// What `name` means now, for `platform` or else the first of the cluster's that it offers.
pub async fn resolve(cluster: &Cluster, name: &str, platform: Option<&str>) -> Result<Image> {
    if is_local_name(name) {
        let problem =
            Problem::failed(format!("the image `{name}` is in no registry, and on no engine"));
        return Err(problem.hint("push it, or build it with `image = \"target:NAME\"`").into());
    }
    let (client, reference) = (&cluster.registries, name.parse::<Reference>()?);
    let wanted: Vec<String> = match platform {
        Some(platform) => vec![platform.into()],
        None => cluster.settings.platforms.iter().map(Platform::to_string).collect(),
    };
    let unfit = || Problem::failed(format!("`{name}` is not an image for {}", wanted.join(" or ")));

    let mut document = client.manifest(&reference).await?;
    if document.descriptor.is_index() {
        let children = document.manifest.children();
        let child = wanted.iter().find_map(|wanted| child_for(children, wanted));
        document = client.manifest(&reference.with_digest(child.ok_or_else(unfit)?.digest)).await?;
    }
    let bytes = client.read_blob(&reference, &document.manifest.config.ok_or_else(unfit)?).await?;
    let Configuration { platform: own, config, rootfs } =
        serde_json::from_slice(&bytes).map_err(|_| unfit())?;
    let Defaults { env, user } = config.unwrap_or_default();
    let content = ImageContent {
        platform: format!("{}/{}", own.os, own.architecture),
        layers: rootfs.diff_ids.unwrap_or_default(),
        env: env.unwrap_or_default(),
        user: user.unwrap_or_default(),
    };
    if platform.is_some_and(|wanted| !same_platform(wanted, &content.platform)) {
        return Err(unfit().into());
    }
    let pinned = reference.with_digest(document.descriptor.digest).to_string();
    Ok(Image { name: name.into(), pinned, platform: Some(own.to_string()), content })
}

/// The entry for the very variant that is `wanted`, or else the first for its architecture.
fn child_for<'a>(children: &'a [Descriptor], wanted: &str) -> Option<&'a Descriptor> {
    let first = |fits: &dyn Fn(&Platform) -> bool| {
        children.iter().find(|child| child.platform.as_ref().is_some_and(fits))
    };
    let exact = Platform::parse(wanted)?;
    first(&|own| own.same_as(&exact))
        .or_else(|| first(&|own| same_platform(&own.to_string(), wanted)))
}

pub fn copy_name(cluster: &Cluster, content: &ImageContent) -> Result<Reference, Problem> {
    let repository = cluster.settings.registry.as_ref().ok_or_else(|| {
        let name = cluster.name();
        Problem::invalid(format!("its image can reach the cluster {name} only through a registry"))
            .hint(format!(
                "name a repository that you can push to: `{name}?registry=HOST/REPOSITORY`"
            ))
    })?;
    Ok(repository.with_tag(content.digest().to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variant_that_was_asked_for_is_preferred() {
        let children = ["linux/amd64/v3", "linux/amd64", "linux/arm/v5", "linux/arm/v7"]
            .map(|name| Descriptor { platform: Platform::parse(name), ..Descriptor::of("", b"") });
        let chosen = |wanted| Some(child_for(&children, wanted)?.platform.as_ref()?.to_string());
        assert_eq!(chosen("linux/amd64").unwrap(), "linux/amd64");
        assert_eq!(chosen("linux/arm/v7").unwrap(), "linux/arm/v7");
        assert_eq!(chosen("linux/arm/v6").unwrap(), "linux/arm/v5");
        assert_eq!(chosen("linux/s390x"), None);
    }
}
