//! What a frontend made of a Dockerfile: a definition for each platform, and metadata.

use std::collections::{BTreeMap, BTreeSet};

use bollard_buildkit_proto::pb;
use bytes::Bytes;
use prost::Message;
use serde_json::json;

use super::build::Request;
use super::status::{Base64, LineRange, SourceText};
use super::wire;
use crate::digest::Digest;
use crate::error::{Place, Problem};
use crate::files::Filter;

const IMAGE_CONFIG: &str = "containerimage.config";

#[derive(Clone, Default)]
pub struct Solved {
    encoded: Bytes,
    /// By platform. A result for only one has it under the empty name.
    refs: BTreeMap<String, wire::Ref>,
    metadata: BTreeMap<String, Vec<u8>>,
}

/// Something that a definition reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Folder {
        session: String,
        name: String,
        filter: Filter,
    },
    Image(String),
    /// Any other address, with whether a digest or commit fixes what it gives.
    Remote {
        address: String,
        pinned: bool,
    },
}

impl Solved {
    pub(super) fn decode(encoded: Bytes) -> Result<Self, Problem> {
        let result = wire::FrontendResult::decode(encoded.clone()).map_err(unreadable)?;
        let mut refs = result.by_platform.unwrap_or_default().refs;
        refs.extend(result.single.map(|single| (String::new(), single)));
        Ok(Self { encoded, refs, metadata: result.metadata })
    }

    pub(super) fn encoded(&self) -> Bytes {
        self.encoded.clone()
    }

    /// The id and definition of each result that is not empty, as that of `FROM scratch` is.
    pub(super) fn results(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        let present = self.refs.values().filter(|result| !result.id.is_empty());
        present.map(|result| (result.id.as_str(), &result.definition))
    }

    pub fn metadata(&self) -> impl Iterator<Item = (String, String)> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.metadata.iter().map(move |(key, value)| (key.clone(), text(value)))
    }

    /// The definition of a result for one platform.
    pub fn definition(&self) -> Bytes {
        self.results().last().map(|(_, definition)| definition.clone()).unwrap_or_default()
    }

    /// Makes this result the named context `context` of `request`, as the input `input`.
    pub fn add_as_context(&self, request: &mut Request, context: &str, input: &str) {
        for (platform, result) in &self.refs {
            let qualified = |name: &str, joint: &str| match platform.as_str() {
                "" => name.to_owned(),
                platform => format!("{name}{joint}{platform}"),
            };
            let (context, input) = (qualified(context, "::"), qualified(input, "::"));
            request.options.insert(format!("context:{context}"), format!("input:{input}"));
            if let Some(config) = self.metadata.get(&qualified(IMAGE_CONFIG, "/")) {
                let metadata = json!({ IMAGE_CONFIG: Base64(config.clone()) });
                request.options.insert(format!("input-metadata:{input}"), metadata.to_string());
            }
            let definition =
                if result.id.is_empty() { empty_folder() } else { result.definition.clone() };
            request.inputs.insert(input, definition);
        }
    }

    /// The lines of the Dockerfile that the operation with this digest came from.
    pub(super) fn place_of(&self, digest: &str) -> Option<Place> {
        self.results().find_map(|(_, definition)| {
            let mut origins = wire::Definition::decode(definition.clone()).ok()?.origins?;
            let location = origins.locations.remove(digest)?.locations.into_iter().next()?;
            let file = origins.infos.into_iter().nth(location.source_index.try_into().ok()?)?;
            SourceText::from(file)
                .place(&Vec::from_iter(location.ranges.into_iter().map(LineRange::from)))
        })
    }

    pub fn sources(&self) -> Result<BTreeSet<Source>, Problem> {
        let mut sources = BTreeSet::new();
        for result in self.refs.values() {
            let definition =
                wire::Definition::decode(result.definition.clone()).map_err(unreadable)?;
            for source in definition.operations.into_iter().filter_map(|op| op.source) {
                sources.insert(Source::of(source)?);
            }
        }
        Ok(sources)
    }
}

impl Source {
    fn of(wire::Backend { kind: address, attributes }: wire::Backend) -> Result<Self, Problem> {
        let list = |key| {
            let list = attributes.get(key).map_or("null", String::as_str);
            serde_json::from_str(list).map(Option::unwrap_or_default).map_err(unreadable)
        };
        Ok(match address.split_once("://") {
            Some(("local", name)) => Self::Folder {
                session: attributes.get("local.session").cloned().unwrap_or_default(),
                name: name.into(),
                filter: Filter {
                    include: list("local.includepattern")?,
                    exclude: list("local.excludepatterns")?,
                    follow: list("local.followpaths")?,
                    omit: Vec::new(),
                },
            },
            Some(("docker-image", reference)) => Self::Image(reference.into()),
            Some(("oci-layout", _)) => Self::Remote { address, pinned: true },
            other => {
                let has_checksum = attributes.keys().any(|key| key.ends_with(".checksum"));
                let pinned =
                    has_checksum || matches!(other, Some(("git", url)) if names_a_commit(url));
                Self::Remote { address, pinned }
            }
        })
    }
}

/// A definition that makes no files. The frontend refuses one with no operations as an input.
fn empty_folder() -> Bytes {
    let top = pb::FileActionMkDir {
        path: "/".into(),
        mode: 0o755,
        make_parents: true,
        owner: None,
        timestamp: -1,
    };
    let action = Some(pb::file_action::Action::Mkdir(top));
    let actions = vec![pb::FileAction { input: -1, secondary_input: -1, output: 0, action }];
    let make = pb::Op { op: Some(pb::op::Op::File(pb::FileOp { actions })), ..Default::default() }
        .encode_to_vec();
    let digest = Digest::of(&make).oci();
    let inputs = vec![pb::Input { digest: digest.clone(), index: 0 }];
    let end = pb::Op { inputs, ..Default::default() }.encode_to_vec();
    // The operation must have metadata, which is written only if it is not empty.
    let description = [("llb.customname".into(), "[internal] empty target".into())].into();
    let metadata = [(digest, pb::OpMetadata { description, ..Default::default() })].into();
    pb::Definition { def: vec![make, end], metadata, source: None }.encode_to_vec().into()
}

fn names_a_commit(url: &str) -> bool {
    let revision = url.split_once('#').and_then(|(_, fragment)| fragment.split(':').next());
    revision.is_some_and(|text| matches!(text.len(), 40 | 64) && hex::decode(text).is_ok())
}

fn unreadable(error: impl std::error::Error) -> Problem {
    Problem::failed(format!("cannot read the frontend's result: {error}"))
}
