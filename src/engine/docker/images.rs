//! Finding and pulling the images that jobs run in.

use anyhow::Result;
use bollard::models::ImageInspect;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;
use url::form_urlencoded;

use super::DockerHost;
use crate::engine::host::{Host, Image, ImageContent};
use crate::error::{Fault, Problem};
use crate::network::ErrorClass;
use crate::registry::{Platform, Reference};

pub(super) async fn find(
    host: &DockerHost,
    reference: &str,
    platform: Option<&str>,
) -> Result<Option<Image>> {
    let Some(found) = host.find(host.docker.inspect_image(reference)).await? else {
        return Ok(None);
    };
    // In the containerd store this is the id of the whole index, and the rest describes the
    // platform nearest to the engine's own, even if that was never pulled.
    let Some(pinned) = found.id.clone() else { return Ok(None) };
    let nearest = describe(reference, &pinned, found);
    let Some(wanted) = platform.and_then(Platform::parse) else { return Ok(nearest) };
    let own = |image: &Image| Platform::parse(image.platform()).unwrap_or_default();
    if nearest.as_ref().is_some_and(|image| own(image) == wanted) {
        return Ok(nearest);
    }
    // Before Docker 28.1 the parameter is ignored.
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("platform", &serde_json::to_string(&wanted)?)
        .finish();
    let exact = host.endpoint.find_json(&format!("/images/{pinned}/json?{query}")).await?;
    let exact = exact.and_then(|found| describe(reference, &pinned, found));
    Ok(exact.into_iter().chain(nearest).find(|image| wanted.runs(&own(image))))
}

/// Gives nothing for a platform that the image lists and the engine does not hold.
fn describe(name: &str, pinned: &str, found: ImageInspect) -> Option<Image> {
    let architecture = found.architecture.unwrap_or_default();
    let layers = found.root_fs.and_then(|root| root.layers).unwrap_or_default();
    if architecture.is_empty() && layers.is_empty() {
        return None;
    }
    let (config, os) = (found.config.unwrap_or_default(), found.os.unwrap_or_default());
    let content = ImageContent {
        platform: format!("{os}/{architecture}"),
        layers,
        env: config.env.unwrap_or_default(),
        user: config.user.unwrap_or_default(),
    };
    let variant = found.variant.unwrap_or_default();
    let platform = Platform { os, architecture, variant, ..Platform::default() }.to_string();
    let platform = Platform::parse(&platform).map(|_| platform);
    Some(Image { name: name.into(), pinned: pinned.into(), platform, content })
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
        let wanted = platform.unwrap_or("its own platform");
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
    let is_network = ErrorClass::of_message(&cause.message).is_worth_retrying();
    if is_network { Problem::unreachable(message) } else { Problem::failed(message) }
}
