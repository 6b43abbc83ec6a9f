//! YAML as a tree with places: aliases expanded, `<<` merged, and Compose's two tags kept.

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, Tag};
use indexmap::IndexMap;

use crate::bakefile::field::Parsed;
use crate::error::{Place, Problem, SourceFile};
use crate::hcl::{MOST_NESTING, MOST_TOKENS};

/// A file with its aliases expanded, with a node counted as [`NODE`] bytes and text by its length.
const LARGEST_EXPANSION: usize = MOST_TOKENS * NODE;
const NODE: usize = 128;

#[derive(Clone, Debug)]
pub struct Node {
    pub data: Data,
    /// For the value of a mapping, its key.
    pub place: Place,
    pub merging: Merging,
}

#[derive(Clone, Debug)]
pub enum Data {
    Null,
    /// A number or a truth value, spelt as Go prints it.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

/// What a value does to that of an earlier file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    Merge,
    /// `!override`
    Replace,
    /// `!reset`
    Remove,
}

impl Node {
    pub fn new(data: Data, place: &Place) -> Self {
        Self { data, place: place.clone(), merging: Merging::Merge }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::invalid(message).at(self.place.clone())
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.data, Data::Null) || self.merging == Merging::Remove
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Data::Map(map) = &self.data else { return None };
        map.get(key).filter(|node| !node.is_absent())
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        if let Data::Map(map) = &mut self.data { map.get_mut(key) } else { None }
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        if let Data::Map(map) = &mut self.data {
            map.shift_remove(key).filter(|node| !node.is_absent())
        } else {
            None
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        match &mut self.data {
            Data::List(items) => items.iter_mut().collect(),
            Data::Map(map) => map.values_mut().collect(),
            _ => Vec::new(),
        }
    }

    pub fn children_at(&mut self, key: &str) -> impl Iterator<Item = &mut Self> + use<'_> {
        self.get_mut(key).map(Self::children_mut).into_iter().flatten()
    }

    pub fn text(&self) -> Parsed<&str> {
        match &self.data {
            Data::Plain(text) | Data::Text(text) => Ok(text),
            _ => Err(self.problem("expected a string")),
        }
    }

    pub fn text_at(&self, key: &str) -> Parsed<Option<&str>> {
        Ok(self.get(key).map(Self::text).transpose()?.filter(|text| !text.is_empty()))
    }

    /// The elements of a list, for which one value may stand.
    pub fn one_or_many(&self) -> &[Self] {
        if let Data::List(items) = &self.data { items } else { std::slice::from_ref(self) }
    }

    pub fn list_at(&self, key: &str) -> Parsed<&[Self]> {
        match self.get(key) {
            None => Ok(&[]),
            Some(Self { data: Data::List(items), .. }) => Ok(items),
            Some(other) => Err(other.problem(format!("`{key}` must be a list"))),
        }
    }

    pub fn map_at(&self, key: &str) -> Parsed<impl Iterator<Item = (&String, &Self)> + use<'_>> {
        let map = match self.get(key) {
            None => None,
            Some(Self { data: Data::Map(map), .. }) => Some(map),
            Some(other) => return Err(other.problem(format!("`{key}` must be a mapping"))),
        };
        Ok(map.into_iter().flatten().filter(|(_, node)| node.merging != Merging::Remove))
    }

    /// Lays `later` over this: mappings merge, lists grow, and anything else is replaced.
    pub fn merge(&mut self, later: Self) -> Parsed<()> {
        let replaces = later.merging != Merging::Merge || self.is_absent();
        match (&mut self.data, later.data) {
            (_, Data::Null) if !replaces => {}
            (Data::Map(map), Data::Map(additions)) if !replaces => {
                for (key, value) in additions {
                    match map.get_mut(&key) {
                        Some(existing) => existing.merge(value)?,
                        None => drop(map.insert(key, value)),
                    }
                }
            }
            (Data::List(items), Data::List(additions)) if !replaces => items.extend(additions),
            (Data::List(_), _) if !replaces => {
                return Err(Problem::invalid("this must be a list, as it is in an earlier file")
                    .at(later.place));
            }
            (_, data) => *self = Self { data, ..later },
        }
        Ok(())
    }

    /// About the bytes that it takes, and how deep it goes.
    pub fn size(&self) -> (usize, usize) {
        let add = |(bytes, depth): (usize, usize), (more, deeper): (usize, usize)| {
            (bytes + more, depth.max(deeper + 1))
        };
        match &self.data {
            Data::Null => (NODE, 0),
            Data::Plain(text) | Data::Text(text) => (NODE + text.len(), 0),
            Data::List(items) => items.iter().map(Self::size).fold((NODE, 0), add),
            Data::Map(map) => map
                .values()
                .map(Self::size)
                .fold((NODE + map.keys().map(String::len).sum::<usize>(), 0), add),
        }
    }
}

/// The documents of a file.
pub fn parse(file: &Arc<SourceFile>) -> Parsed<Vec<Node>> {
    let mut events = Parser::new_from_str(&file.text);
    let mut reader = Reader { file, events: &mut events, anchors: HashMap::new(), expansion: 0 };
    std::iter::from_fn(|| reader.node(0).transpose()).collect()
}

struct Reader<'a, 'input> {
    file: &'a Arc<SourceFile>,
    events: &'a mut dyn Iterator<Item = Result<(Event<'input>, Span), ScanError>>,
    anchors: HashMap<usize, Node>,
    expansion: usize,
}

impl Reader<'_, '_> {
    fn place(&self, range: std::ops::Range<usize>) -> Place {
        Place { file: self.file.clone(), range }
    }

    /// The next node, unless its collection or the file has ended.
    fn node(&mut self, depth: usize) -> Parsed<Option<Node>> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| {
                let at = error.marker().byte_offset().map(|at| self.place(at..at));
                Problem::invalid(format!("this is not valid YAML: {}", error.info())).at(at)
            })?;
            let place = self.place(span.byte_range().unwrap_or_default());
            if depth > MOST_NESTING {
                return Err(Problem::invalid(format!(
                    "this is nested more than {MOST_NESTING} deep"
                ))
                .at(place));
            }
            let (data, anchor, tag) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let is_text = !matches!(style, ScalarStyle::Plain { .. })
                        || tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    (
                        if is_text { Data::Text(value.into_owned()) } else { plain(&value) },
                        anchor_id,
                        tag,
                    )
                }
                Event::SequenceStart { anchor_id, tag, .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (Data::List(items.collect::<Parsed<_>>()?), anchor_id, tag)
                }
                Event::MappingStart { anchor_id, tag, .. } => {
                    (Data::Map(self.mapping(depth + 1)?), anchor_id, tag)
                }
                Event::Alias { anchor_id, .. } => {
                    return self
                        .alias(anchor_id, depth)
                        .map(Some)
                        .map_err(|problem| problem.at(place));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            let node = Node { data, place, merging: merging(tag.as_deref()) };
            let bytes = if anchor > 0 { NODE + node.size().0 } else { NODE };
            self.expand(bytes).map_err(|problem| problem.at(node.place.clone()))?;
            if anchor > 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Parsed<Node> {
        let node = self
            .anchors
            .get(&anchor)
            .cloned()
            .ok_or_else(|| Problem::invalid("this alias is inside its own anchor"))?;
        let (bytes, deeper) = node.size();
        if depth + deeper > MOST_NESTING {
            return Err(Problem::invalid(format!("this is nested more than {MOST_NESTING} deep")));
        }
        self.expand(bytes).map(|()| node)
    }

    fn expand(&mut self, bytes: usize) -> Parsed<()> {
        self.expansion += bytes;
        if self.expansion > LARGEST_EXPANSION {
            return Err(Problem::invalid(format!(
                "the file and its aliases expand to more than {} values",
                LARGEST_EXPANSION / NODE
            )));
        }
        Ok(())
    }

    fn mapping(&mut self, depth: usize) -> Parsed<IndexMap<String, Node>> {
        let (mut map, mut merged) = (IndexMap::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let Some(value) = self.node(depth)? else { break };
            let name = key.text()?;
            if name == "<<" {
                merged.extend_from_slice(value.one_or_many());
            } else if map
                .insert(name.to_owned(), Node { place: key.place.clone(), ..value })
                .is_some()
            {
                return Err(key.problem(format!("`{name}` is set twice")));
            }
        }
        for source in merged {
            let Data::Map(inherited) = source.data else {
                return Err(source.problem("`<<` takes mappings"));
            };
            for (key, value) in inherited {
                map.entry(key).or_insert(value);
            }
        }
        Ok(map)
    }
}

fn merging(tag: Option<&Tag>) -> Merging {
    match tag.map(Tag::parts) {
        Some(("!", "reset")) => Merging::Remove,
        Some(("!", "override")) => Merging::Replace,
        _ => Merging::Merge,
    }
}

/// The meaning of a scalar without quotes.
fn plain(text: &str) -> Data {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Data::Null,
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Data::Plain(text.to_lowercase()),
        _ => number(text).map_or_else(|| Data::Text(text.to_owned()), Data::Plain),
    }
}

fn number(text: &str) -> Option<String> {
    let written = text
        .starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        .then(|| text.replace('_', ""))?;
    let unsigned = written.strip_prefix(['+', '-']).unwrap_or(&written);
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter().find_map(
        |(prefix, radix)| {
            let digits = unsigned.strip_prefix(prefix).filter(|digits| !digits.starts_with('+'))?;
            u64::from_str_radix(digits, radix).ok()
        },
    );
    if let Some(magnitude) = prefixed {
        return Some(
            (i128::from(magnitude) * if written.starts_with('-') { -1 } else { 1 }).to_string(),
        );
    }
    let float: f64 = written.parse().ok().filter(|float: &f64| float.is_finite())?;
    let scientific = format!("{float:e}");
    let (digits, exponent) = scientific.split_once('e')?;
    Some(match exponent.parse::<i32>().ok()? {
        -4..21 => float.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    })
}
