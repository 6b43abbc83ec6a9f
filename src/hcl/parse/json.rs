//! HCL's JSON syntax. Unlike a plain JSON reader it keeps places, repeated keys and every digit.

use std::sync::Arc;

use super::tokens::Scanner;
use crate::error::{Place, Problem, SourceFile};
use crate::hcl::syntax::{Node, check_unique};
use crate::hcl::{Attribute, Block, Body, Expr, MOST_NESTING, MOST_TOKENS, Number, Text, Value};

/// Says how many labels a block has, from the keyword of its parent (empty at the top) and its
/// own. JSON does not tell blocks from attributes by itself.
pub type Labels = fn(parent: &str, keyword: &str, is_object: bool) -> Option<usize>;

pub fn parse_json(file: &Arc<SourceFile>, labels: Labels) -> Result<Body, Problem> {
    body(Reader { file, at: 0, values: 0, templates: true }.document()?, "", labels)
}

/// The value of a JSON text, whose strings are only text.
pub fn json_value(text: &str) -> Result<Value, Problem> {
    let file = Arc::new(SourceFile { name: String::new(), text: text.to_owned() });
    let document = Reader { file: &file, at: 0, values: 0, templates: false }.document();
    document.map(value).map_err(|problem| Problem::invalid(format!("this is not JSON: {problem}")))
}

fn value(expr: Expr) -> Value {
    match expr.node {
        Node::Tuple(items) => Value::tuple(items.into_iter().map(value).collect()),
        Node::Object(items) => {
            let entry = |(key, item)| Some((value(key).as_text()?.clone(), value(item)));
            Value::object(items.into_iter().filter_map(entry).collect())
        }
        Node::Literal(literal) => literal,
        _ => Value::NULL,
    }
}

fn none_one_or_many(expr: Expr) -> Vec<Expr> {
    match expr.node {
        Node::Literal(Value::Null(_)) => Vec::new(),
        Node::Tuple(items) => items,
        _ => vec![expr],
    }
}

/// The properties of an object, or of the objects in a list.
fn properties(expr: Expr) -> Result<Vec<(Text, Place, Expr)>, Problem> {
    let mut properties = Vec::new();
    for object in none_one_or_many(expr) {
        let Node::Object(items) = object.node else {
            return Err(Problem::invalid("expected a JSON object").at(object.place));
        };
        let named = |(key, item): (Expr, Expr)| Some((key.json_text()?.clone(), key.place, item));
        properties.extend(items.into_iter().filter_map(named));
    }
    Ok(properties)
}

fn body(expr: Expr, parent: &str, labels: Labels) -> Result<Body, Problem> {
    let mut body = Body::default();
    for (name, name_place, expr) in properties(expr)? {
        match labels(parent, &name, matches!(expr.node, Node::Object(_))) {
            Some(count) => {
                let header = Header { keyword: name, labels: Vec::new(), place: name_place };
                blocks(header, count, expr, labels, &mut body.blocks)?;
            }
            None if &*name == "//" => {}
            None => body.attributes.push(Attribute { name, name_place, expr }),
        }
    }
    check_unique(&body.attributes)?;
    Ok(body)
}

#[derive(Clone)]
struct Header {
    keyword: Text,
    labels: Vec<Text>,
    place: Place,
}

fn blocks(
    header: Header,
    missing: usize,
    expr: Expr,
    labels: Labels,
    found: &mut Vec<Block>,
) -> Result<(), Problem> {
    if missing > 0 {
        let labelled = properties(expr)?;
        if labelled.is_empty() {
            return Err(
                Problem::invalid(format!("`{}` names no block", header.keyword)).at(header.place)
            );
        }
        return labelled.into_iter().try_for_each(|(label, place, expr)| {
            let mut header = Header { place, ..header.clone() };
            header.labels.push(label);
            blocks(header, missing - 1, expr, labels, found)
        });
    }
    for expr in none_one_or_many(expr) {
        let body = body(expr, &header.keyword, labels)?;
        let Header { keyword, labels, place } = header.clone();
        found.push(Block { keyword, labels, place, body });
    }
    Ok(())
}

struct Reader<'a> {
    file: &'a Arc<SourceFile>,
    at: usize,
    values: usize,
    templates: bool,
}

impl<'a> Reader<'a> {
    fn document(mut self) -> Result<Expr, Problem> {
        let document = self.value(0)?;
        if self.rest().is_empty() { Ok(document) } else { Err(self.expected("nothing more")) }
    }

    /// What follows any white space.
    fn rest(&mut self) -> &'a str {
        let rest = self.file.text[self.at..].trim_start_matches([' ', '\t', '\r', '\n']);
        self.at = self.file.text.len() - rest.len();
        rest
    }

    fn take(&mut self, symbol: char) -> bool {
        let found = self.rest().starts_with(symbol);
        self.at += usize::from(found);
        found
    }

    fn place(&self, start: usize) -> Place {
        Place { file: self.file.clone(), range: start..self.at }
    }

    fn expected(&mut self, wanted: &str) -> Problem {
        let next = self.rest().chars().next();
        let found =
            next.map_or("the end of the text".into(), |c| format!("`{}`", c.escape_debug()));
        Problem::invalid(format!("expected {wanted}, but found {found}")).at(self.place(self.at))
    }

    fn value(&mut self, depth: usize) -> Result<Expr, Problem> {
        let rest = self.rest();
        let start = self.at;
        self.values += 1;
        let node = if self.values > MOST_TOKENS {
            let message = format!("there are more than {MOST_TOKENS} values");
            return Err(Problem::invalid(message).at(self.place(start)));
        } else if depth > MOST_NESTING {
            let message = format!("this is nested more than {MOST_NESTING} deep");
            return Err(Problem::invalid(message).at(self.place(start)));
        } else if rest.starts_with('"') {
            return self.string();
        } else if self.take('[') {
            Node::Tuple(self.items(']', |this| this.value(depth + 1))?)
        } else if self.take('{') {
            Node::Object(self.items('}', |this| this.property(depth + 1))?)
        } else {
            Node::Literal(self.scalar(rest)?)
        };
        Ok(Expr::new(node, self.place(start)))
    }

    fn items<T>(
        &mut self,
        closer: char,
        item: impl Fn(&mut Self) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        let mut items = Vec::new();
        while !self.take(closer) {
            if !items.is_empty() && !self.take(',') {
                return Err(self.expected(&format!("`,` or `{closer}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn property(&mut self, depth: usize) -> Result<(Expr, Expr), Problem> {
        if !self.rest().starts_with('"') {
            return Err(self.expected("a key in quotes"));
        }
        let key = self.string()?;
        if self.take(':') { Ok((key, self.value(depth)?)) } else { Err(self.expected("`:`")) }
    }

    fn scalar(&mut self, rest: &str) -> Result<Value, Problem> {
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c));
        let word = &rest[..length.unwrap_or(rest.len())];
        let value = match word {
            "null" => Value::NULL,
            "true" | "false" => Value::Bool(word == "true"),
            _ if serde_json::from_str::<serde::de::IgnoredAny>(word).is_ok() => Value::Number(
                Number::parse(word).map_err(|problem| problem.at(self.place(self.at)))?,
            ),
            _ => return Err(self.expected("a value")),
        };
        self.at += word.len();
        Ok(value)
    }

    fn string(&mut self) -> Result<Expr, Problem> {
        let start = self.at;
        let mut strings = serde_json::Deserializer::from_str(self.rest()).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else {
            let message = "this string is not closed on its line, or has an invalid escape";
            return Err(Problem::invalid(message).at(self.place(start)));
        };
        self.at += strings.byte_offset();
        if !self.templates {
            return Ok(Expr::new(Node::Literal(text.into()), self.place(start)));
        }
        let content = Place { file: self.file.clone(), range: start + 1..self.at - 1 };
        let template = Scanner::new(&text, content).bare_template();
        Ok(Expr::new(Node::Json(text.into(), Box::new(template)), self.place(start)))
    }
}
