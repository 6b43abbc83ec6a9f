//! Reads the part of Go's template language that `--format` needs.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value as Json;

use crate::error::Problem;

const DEEPEST: usize = 32;

/// A word inside `{{ }}`: a string, a bracket or other sign, or a run of anything else.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?s:"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/|\)[.\w]*|:=|[(|,]|[-.$\w]+)"#)
        .expect("it is valid")
});

pub enum Node {
    Text(String),
    Print(Pipeline),
    Block { kind: Block, head: Pipeline, body: Vec<Node>, otherwise: Vec<Node> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    If,
    With,
    Range,
}

pub struct Pipeline {
    pub declared: Vec<String>,
    pub commands: Vec<Vec<Term>>,
}

pub enum Term {
    Literal(Json),
    Function(String),
    /// A variable, or `.` as the empty name, and the fields after it.
    Path(String, Vec<String>),
    Group(Pipeline, Vec<String>),
}

enum Piece<'a> {
    Text(&'a str),
    Action(Vec<&'a str>),
}

pub fn parse(text: &str) -> Result<Vec<Node>, Problem> {
    match nodes(&mut pieces(text)?.into_iter(), 0)? {
        (nodes, None) => Ok(nodes),
        (_, Some(words)) => Err(Problem::invalid(format!("`{}` belongs to no block", words[0]))),
    }
}

fn pieces(mut rest: &str) -> Result<Vec<Piece<'_>>, Problem> {
    let mut pieces = Vec::new();
    while let Some((before, inside)) = rest.split_once("{{") {
        let trimming =
            inside.strip_prefix('-').filter(|rest| rest.starts_with(char::is_whitespace));
        pieces.push(Piece::Text(if trimming.is_some() { before.trim_end() } else { before }));
        rest = trimming.unwrap_or(inside);
        let mut words = Vec::new();
        rest = loop {
            rest = rest.trim_start();
            match (rest.strip_prefix("}}"), rest.strip_prefix("-}}")) {
                (Some(after), _) => break after,
                (_, Some(after)) => break after.trim_start(),
                _ => {}
            }
            let unclosed = || Problem::invalid(format!("expected `}}}}` at `{rest:.20}`"));
            let word = WORD.find(rest).ok_or_else(unclosed)?.as_str();
            words.extend((!word.starts_with("/*")).then_some(word));
            rest = &rest[word.len()..];
        };
        pieces.extend((!words.is_empty()).then_some(Piece::Action(words)));
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

type Pieces<'a> = std::vec::IntoIter<Piece<'a>>;

/// The nodes up to the next `else` or `end`, and the words of that.
fn nodes<'a>(
    pieces: &mut Pieces<'a>,
    depth: usize,
) -> Result<(Vec<Node>, Option<Vec<&'a str>>), Problem> {
    let mut nodes = Vec::new();
    while let Some(piece) = pieces.next() {
        nodes.push(match piece {
            Piece::Text(text) => Node::Text(text.to_owned()),
            Piece::Action(words) => match words[0] {
                "else" | "end" => return Ok((nodes, Some(words))),
                "if" | "with" | "range" => block(&words, pieces, depth + 1)?,
                _ => Node::Print(pipeline(&words, depth)?),
            },
        });
    }
    Ok((nodes, None))
}

fn block(words: &[&str], pieces: &mut Pieces<'_>, depth: usize) -> Result<Node, Problem> {
    let kind = match words[0] {
        "with" => Block::With,
        "range" => Block::Range,
        _ => Block::If,
    };
    let head = pipeline(&words[1..], depth)?;
    let unclosed = || Problem::invalid(format!("`{}` has no `end`", words[0]));
    let (body, close) = nodes(pieces, depth)?;
    let otherwise = match close.as_deref().ok_or_else(unclosed)? {
        ["end"] => Vec::new(),
        ["else", chained @ ..] if matches!(chained, ["if" | "with", ..]) => {
            vec![block(chained, pieces, depth + 1)?]
        }
        ["else"] => match nodes(pieces, depth)? {
            (otherwise, Some(close)) if close == ["end"] => otherwise,
            _ => return Err(unclosed()),
        },
        _ => return Err(unclosed()),
    };
    Ok(Node::Block { kind, head, body, otherwise })
}

fn pipeline(words: &[&str], depth: usize) -> Result<Pipeline, Problem> {
    let (declared, mut rest) = match words {
        [one, ":=", rest @ ..] => (vec![one.to_string()], rest),
        [key, ",", value, ":=", rest @ ..] => (vec![key.to_string(), value.to_string()], rest),
        _ => (Vec::new(), words),
    };
    let commands = commands(&mut rest, depth)?;
    match rest.first() {
        None => Ok(Pipeline { declared, commands }),
        Some(_) => Err(Problem::invalid("a `)` closes nothing")),
    }
}

/// Takes commands from `words`, up to their end or a `)`.
fn commands(words: &mut &[&str], depth: usize) -> Result<Vec<Vec<Term>>, Problem> {
    if depth > DEEPEST {
        return Err(Problem::invalid(format!("it is nested more than {DEEPEST} deep")));
    }
    let (mut commands, mut terms) = (Vec::new(), Vec::new());
    while let Some((&word, rest)) = words.split_first().filter(|(word, _)| !word.starts_with(')')) {
        *words = rest;
        match word {
            "|" => commands.push(std::mem::take(&mut terms)),
            "(" => {
                let inner = self::commands(words, depth + 1)?;
                let close =
                    words.split_off_first().ok_or(Problem::invalid("a `(` is not closed"))?;
                let inner = Pipeline { declared: Vec::new(), commands: inner };
                terms.push(Term::Group(inner, fields(close)));
            }
            _ => terms.push(term(word)?),
        }
    }
    commands.push(terms);
    if commands.iter().any(Vec::is_empty) {
        return Err(Problem::invalid("a value is missing"));
    }
    Ok(commands)
}

fn term(word: &str) -> Result<Term, Problem> {
    if word.starts_with(['.', '$']) {
        return Ok(Term::Path(word.split('.').next().unwrap_or("").to_owned(), fields(word)));
    }
    if word.starts_with('`') {
        return Ok(Term::Literal(word.trim_matches('`').into()));
    }
    match serde_json::from_str(if word == "nil" { "null" } else { word }) {
        Ok(literal) => Ok(Term::Literal(literal)),
        Err(_) if word.starts_with(char::is_alphabetic) => Ok(Term::Function(word.to_owned())),
        Err(_) => Err(Problem::invalid(format!("`{word}` is not a value"))),
    }
}

fn fields(word: &str) -> Vec<String> {
    word.split('.').skip(1).filter(|name| !name.is_empty()).map(String::from).collect()
}
