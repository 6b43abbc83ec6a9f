//! The tree of a file, in which every node has its place.

use std::collections::HashSet;

use hcl_edit::expr::{BinaryOperator, UnaryOperator};

use super::{Text, Value};
use crate::error::{Place, Problem};

#[derive(Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

#[derive(Debug)]
pub struct Attribute {
    pub name: Text,
    pub name_place: Place,
    pub expr: Expr,
}

#[derive(Debug)]
pub struct Block {
    pub keyword: Text,
    pub labels: Vec<Text>,
    /// The keyword and the labels.
    pub place: Place,
    pub body: Body,
}

impl Body {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| &*attribute.name == name)
    }
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub(super) node: Node,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(super) enum Node {
    Literal(Value),
    /// A string of a JSON file, which is a template, a name or a type according to its position.
    Json(Text, Box<Result<Expr, Problem>>),
    Variable(Text),
    /// Parentheses, or a template of one interpolation, which keeps its type.
    Wrapped(Box<Expr>),
    Template(Vec<Expr>),
    /// A `for` directive: a tuple of strings, joined.
    Joined(Box<Expr>),
    Tuple(Vec<Expr>),
    Object(Vec<(Expr, Expr)>),
    For(Box<For>),
    Call(Call),
    Traversal(Box<Expr>, Vec<Accessor>),
    Unary(UnaryOperator, Box<Expr>),
    Binary(BinaryOperator, Box<[Expr; 2]>),
    Conditional(Box<[Expr; 3]>),
}

#[derive(Clone, Debug)]
pub(super) struct For {
    pub key_name: Option<Text>,
    pub value_name: Text,
    pub collection: Expr,
    /// Set when the result is an object.
    pub key: Option<Expr>,
    pub value: Expr,
    pub grouping: bool,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub name: Text,
    pub arguments: Vec<Expr>,
    /// Whether the last argument is followed by `...`.
    pub expand: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Accessor {
    Attribute(Text),
    Index(Expr),
    /// `.0`
    LegacyIndex(Expr),
    /// `.*`, which takes only the attributes that follow it.
    AttributeSplat,
    /// `[*]`
    Splat,
}

/// A name that an expression needs from outside.
#[derive(Clone, Copy)]
pub enum Mention<'a> {
    Variable(&'a str),
    Function(&'a str),
}

impl Expr {
    pub(super) fn new(node: Node, place: Place) -> Self {
        Self { node, place }
    }

    /// The bare word that this expression is, if it is one.
    pub fn keyword(&self) -> Option<&str> {
        match &self.node {
            Node::Variable(name) => Some(name),
            Node::Json(text, _) => hcl_edit::Ident::try_new(&**text).is_ok().then_some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node, Node::Literal(Value::Null(_)))
    }

    /// The text of a string in a JSON file, before any interpolation.
    pub fn json_text(&self) -> Option<&Text> {
        if let Node::Json(text, _) = &self.node { Some(text) } else { None }
    }

    /// The elements of a list that is written out.
    pub fn elements(&self) -> Option<&[Expr]> {
        if let Node::Tuple(elements) = &self.node { Some(elements) } else { None }
    }

    /// The names in a plain path such as `target.app.context`.
    pub fn path(&self) -> Option<Vec<&str>> {
        let Node::Traversal(root, accessors) = &self.node else { return None };
        let names = accessors.iter().map(|accessor| match accessor {
            Accessor::Attribute(name) => Some(&**name),
            _ => None,
        });
        std::iter::once(root.keyword()).chain(names).collect()
    }

    /// Every variable and function that this expression names and does not bind itself.
    pub fn mentions(&self) -> Vec<(Mention<'_>, &Place)> {
        let mut found = Vec::new();
        self.collect_mentions(&mut Vec::new(), &mut found);
        found
    }

    fn collect_mentions<'a>(
        &'a self,
        bound: &mut Vec<&'a str>,
        found: &mut Vec<(Mention<'a>, &'a Place)>,
    ) {
        let children: Vec<&Expr> = match &self.node {
            Node::Literal(_) => return,
            Node::Variable(name) if bound.contains(&&**name) => return,
            Node::Variable(name) => return found.push((Mention::Variable(name), &self.place)),
            Node::Json(_, template) => template.iter().collect(),
            Node::Wrapped(inner) | Node::Joined(inner) | Node::Unary(_, inner) => vec![inner],
            Node::Template(parts) | Node::Tuple(parts) => parts.iter().collect(),
            Node::Object(items) => items.iter().flat_map(|(key, value)| [key, value]).collect(),
            Node::Binary(_, operands) => operands.iter().collect(),
            Node::Conditional(parts) => parts.iter().collect(),
            Node::Call(call) => {
                found.push((Mention::Function(&call.name), &self.place));
                let values = if &*call.name == "convert" { 1 } else { usize::MAX };
                call.arguments.iter().take(values).collect()
            }
            Node::Traversal(root, accessors) => {
                let keys = accessors.iter().filter_map(|accessor| match accessor {
                    Accessor::Index(key) => Some(key),
                    _ => None,
                });
                keys.chain([&**root]).collect()
            }
            Node::For(each) => {
                each.collection.collect_mentions(bound, found);
                let outer = bound.len();
                bound.extend(each.key_name.iter().chain([&each.value_name]).map(|name| &**name));
                for part in each.key.iter().chain([&each.value]).chain(&each.condition) {
                    part.collect_mentions(bound, found);
                }
                return bound.truncate(outer);
            }
        };
        children.into_iter().for_each(|child| child.collect_mentions(bound, found));
    }
}

/// Refuses a body that sets an attribute twice.
pub(super) fn check_unique(attributes: &[Attribute]) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    match attributes.iter().find(|attribute| !seen.insert(&attribute.name)) {
        Some(again) => {
            Err(Problem::invalid(format!("`{}` is set twice", again.name))
                .at(again.name_place.clone()))
        }
        None => Ok(()),
    }
}
