//! The daemon's errors, as problems that point into the Dockerfile.

use std::sync::Arc;

use bollard_buildkit_proto::google::rpc;
use prost::Message;
use serde::Deserialize;

use super::status::{LineRange, SourceText};
use crate::error::{Place, Problem, SourceFile};
use crate::network::ErrorClass;

/// Openings that say only which layer of the daemon passed an error on.
const WRAPPERS: [&str; 5] = [
    "rpc error: code = Unknown desc = ",
    "failed to solve with frontend dockerfile.v0: ",
    "failed to solve with frontend gateway.v0: ",
    "failed to create LLB definition: ",
    "failed to build LLB: ",
];

#[derive(Deserialize)]
struct Source {
    info: SourceText,
    #[serde(default)]
    ranges: Vec<LineRange>,
}

impl SourceText {
    /// The whole lines that `ranges` cover.
    pub fn place(&self, ranges: &[LineRange]) -> Option<Place> {
        let first = ranges.iter().map(|range| range.start.line).min()?.max(1);
        let last = ranges.iter().map(|range| range.end.line).max()?.max(first);
        let text = self.data.text();
        let length_of = |lines| text.split_inclusive('\n').take(lines).map(str::len).sum::<usize>();
        let start = length_of(first - 1);
        let end = text[..length_of(last)].trim_end().len().max(start);
        let file = Arc::new(SourceFile { name: self.filename.clone(), text });
        Some(Place { file, range: start..end })
    }
}

/// What `status`, from the builder called `builder`, means to the user.
pub fn explain(status: &tonic::Status, builder: &str) -> Problem {
    if ErrorClass::of_buildkit(status) == ErrorClass::Unreachable {
        return Problem::unreachable(format!("lost the connection to {builder}"))
            .hint("if its daemon has stopped, start it again; finished steps are in its cache");
    }
    let message = WRAPPERS.iter().fold(status.message().to_owned(), |text, w| text.replace(w, ""));
    let details = rpc::Status::decode(status.details()).unwrap_or_default().details;
    let place = details
        .iter()
        .filter(|detail| detail.type_url.ends_with("errdefs.Source+json"))
        .filter_map(|detail| serde_json::from_slice::<Source>(&detail.value).ok())
        .find_map(|source| source.info.place(&source.ranges));
    Problem::failed(message).at(place)
}

#[cfg(test)]
mod tests {
    use super::super::status::{Base64, Position};
    use super::*;

    #[test]
    fn a_place_covers_whole_lines_and_never_leaves_the_text() {
        let data = Base64(b"FROM a\r\nRUN b \\\n  c\n".into());
        let source = SourceText { data, ..SourceText::default() };
        let covered = |start, end| {
            let lines = LineRange { start: Position { line: start }, end: Position { line: end } };
            let place = source.place(&[lines]).unwrap();
            place.file.text[place.range].to_owned()
        };
        assert_eq!(covered(1, 0), "FROM a");
        assert_eq!(covered(2, 3), "RUN b \\\n  c");
        assert_eq!(covered(9, 12), "");
    }
}
