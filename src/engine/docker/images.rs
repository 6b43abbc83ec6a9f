//! Finding and pulling the images that jobs run in.

use anyhow::Result;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;

use super::DockerHost;
use crate::engine::host::{Host, Image, ImageContent, same_platform};
use crate::error::{Fault, Problem, tells_of_busy_registry, tells_of_network_failure};
use crate::registry::Reference;

pub(super) async fn find(
    host: &DockerHost,
    reference: &str,
    platform: Option<&str>,
) -> Result<Option<Image>> {
    let Some(found) = host.find(host.docker.inspect_image(reference)).await? else {
        return Ok(None);
    };
    let config = found.config.unwrap_or_default();
    let (os, architecture) = (found.os.unwrap_or_default(), found.architecture.unwrap_or_default());
    let content = ImageContent {
        platform: format!("{os}/{architecture}"),
        layers: found.root_fs.and_then(|root| root.layers).unwrap_or_default(),
        env: config.env.unwrap_or_default(),
        user: config.user.unwrap_or_default(),
    };
    let fits = platform.is_none_or(|wanted| same_platform(wanted, &content.platform));
    Ok(found.id.filter(|_| fits).map(|pinned| Image { name: reference.into(), pinned, content }))
}

pub(super) async fn pull(
    host: &DockerHost,
    reference: &str,
    platform: Option<&str>,
) -> Result<Image> {
    // With neither tag nor digest, the engine would pull every tag.
    let parsed = reference.parse::<Reference>()?.or_latest();
    let options = CreateImageOptions {
        from_image: Some(parsed.to_string()),
        platform: platform.unwrap_or_default().into(),
        ..Default::default()
    };
    let credentials = Some(host.keychain.for_engine(&parsed.registry).await?);
    let pulling = host.docker.create_image(Some(options), None, credentials);
    if let Err(error) = pulling.try_for_each(async |_| Ok(())).await {
        let mut problem =
            refusal(&format!("pull the image `{reference}`"), host.endpoint.explain(error));
        let hint = "check the name and your `docker login`, or build it here with `image = \"target:NAME\"`";
        problem.hint.get_or_insert(hint.into());
        return Err(problem.into());
    }
    let unfit = || {
        let wanted = platform.unwrap_or_default();
        Problem::failed(format!("{} has no `{reference}` for {wanted}", host.name()))
            .hint("name an image of that platform alone, by its digest, or change `platform`")
    };
    Ok(find(host, reference, platform).await?.ok_or_else(unfit)?)
}

/// `doing` completes "cannot ...".
pub(super) fn refusal(doing: &str, cause: Problem) -> Problem {
    if cause.fault == Fault::Unreachable {
        return cause;
    }
    let message = format!("cannot {doing}: {cause}");
    let is_network =
        tells_of_network_failure(&cause.message) || tells_of_busy_registry(&cause.message);
    if is_network { Problem::unreachable(message) } else { Problem::failed(message) }
}
