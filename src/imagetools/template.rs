//! Runs a `--format` template.

use std::fmt::Write;

use serde_json::Value as Json;

use super::syntax::{self, Block, Node, Pipeline, Term};
use super::value::Value;
use crate::error::Problem;
use crate::registry::indented_json;

const FUNCTIONS: &str = "and, eq, index, json, len, ne, not, or, print, printf and println";

pub struct Template {
    pub(super) text: String,
    nodes: Vec<Node>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Ok(Self { text: text.to_owned(), nodes: syntax::parse(text).map_err(in_format)? })
    }

    /// Runs it over data whose keys are the names of its fields.
    pub fn render_json(&self, data: &Json) -> Result<String, Problem> {
        self.render(Value::new(data, &super::go_type::GoType::Any))
    }

    pub(super) fn render(&self, data: Value<'_>) -> Result<String, Problem> {
        let mut evaluation =
            Evaluation { variables: vec![("$", data.clone())], output: String::new() };
        evaluation.nodes(&self.nodes, &data).map_err(in_format)?;
        Ok(evaluation.output)
    }
}

fn in_format(problem: Problem) -> Problem {
    Problem { message: format!("in --format: {problem}"), ..problem }
}

struct Evaluation<'a> {
    variables: Vec<(&'a str, Value<'a>)>,
    output: String,
}

impl<'a> Evaluation<'a> {
    fn nodes(&mut self, nodes: &'a [Node], dot: &Value<'a>) -> Result<(), Problem> {
        let outer = self.variables.len();
        for node in nodes {
            match node {
                Node::Text(text) => self.output.push_str(text),
                Node::Print(pipeline) => {
                    match (self.pipeline(pipeline, dot)?, &pipeline.declared[..]) {
                        (value, [.., name]) => self.variables.push((name, value)),
                        (value, []) => self.output.push_str(&value.to_string()),
                    }
                }
                Node::Block { kind, head, body, otherwise } => {
                    let value = self.pipeline(head, dot)?;
                    if value.is_set() {
                        self.block(*kind, &head.declared, body, value, dot)?;
                    } else {
                        self.nodes(otherwise, dot)?;
                    }
                }
            }
        }
        self.variables.truncate(outer);
        Ok(())
    }

    fn block(
        &mut self,
        kind: Block,
        names: &'a [String],
        body: &'a [Node],
        value: Value<'a>,
        dot: &Value<'a>,
    ) -> Result<(), Problem> {
        let outer = self.variables.len();
        let iterations =
            if kind == Block::Range { value.entries() } else { vec![(value.clone(), value)] };
        for (key, value) in iterations {
            self.variables.extend(names.iter().rev().map(String::as_str).zip([value.clone(), key]));
            self.nodes(body, if kind == Block::If { dot } else { &value })?;
            self.variables.truncate(outer);
        }
        Ok(())
    }

    fn pipeline(&self, pipeline: &Pipeline, dot: &Value<'a>) -> Result<Value<'a>, Problem> {
        let mut piped = None;
        for command in &pipeline.commands {
            piped = Some(match (&command[..], piped) {
                ([Term::Function(name), terms @ ..], piped) => {
                    let arguments = terms.iter().map(|term| self.term(term, dot));
                    call(name, &arguments.chain(piped.map(Ok)).collect::<Result<Vec<_>, _>>()?)?
                }
                ([term], None) => self.term(term, dot)?,
                _ => return Err(Problem::invalid("only a function takes arguments")),
            });
        }
        Ok(piped.expect("a pipeline has a command"))
    }

    fn term(&self, term: &Term, dot: &Value<'a>) -> Result<Value<'a>, Problem> {
        let (start, fields) = match term {
            Term::Literal(json) => return Ok(Value::plain(json.clone())),
            Term::Function(name) => return call(name, &[]),
            Term::Group(pipeline, fields) => (self.pipeline(pipeline, dot)?, fields),
            Term::Path(name, fields) if name.is_empty() => (dot.clone(), fields),
            Term::Path(name, fields) => {
                let found = self.variables.iter().rfind(|(known, _)| known == name);
                let unknown = || Problem::invalid(format!("there is no variable `{name}`"));
                (found.ok_or_else(unknown)?.1.clone(), fields)
            }
        };
        fields.iter().try_fold(start, |value, name| value.field(name))
    }
}

fn call<'a>(name: &str, arguments: &[Value<'a>]) -> Result<Value<'a>, Problem> {
    let same = |a: &Value<'_>, b: &Value<'_>| a.to_string() == b.to_string();
    let texts = || arguments.iter().map(Value::to_string).collect::<Vec<_>>();
    Ok(match (name, arguments) {
        ("json", [value]) => Value::plain(indented_json(value)),
        ("index", [value, keys @ ..]) => keys.iter().try_fold(value.clone(), |v, k| v.index(k))?,
        ("len", [value]) => {
            Value::plain(value.json.as_str().map_or(value.entries().len(), str::len))
        }
        ("eq", [first, others @ ..]) => Value::plain(others.iter().any(|v| same(first, v))),
        ("ne", [first, second]) => Value::plain(!same(first, second)),
        ("not", [value]) => Value::plain(!value.is_set()),
        ("and", [rest @ .., last]) => rest.iter().find(|v| !v.is_set()).unwrap_or(last).clone(),
        ("or", [rest @ .., last]) => rest.iter().find(|v| v.is_set()).unwrap_or(last).clone(),
        ("print", _) => Value::plain(texts().concat()),
        ("println", _) => Value::plain(texts().join(" ") + "\n"),
        ("printf", [format, values @ ..]) => Value::plain(printf(&format.to_string(), values)?),
        _ => {
            let count = arguments.len();
            let problem = Problem::invalid(format!("no function `{name}` takes {count} values"));
            return Err(problem.hint(format!("the functions are {FUNCTIONS}")));
        }
    })
}

fn printf(format: &str, values: &[Value<'_>]) -> Result<String, Problem> {
    let (mut output, mut values, mut characters) = (String::new(), values.iter(), format.chars());
    let mut next = || values.next().ok_or(Problem::invalid("`printf` has too few values"));
    while let Some(character) = characters.next() {
        let _ = match (character, (character == '%').then(|| characters.next()).flatten()) {
            ('%', Some('s' | 'v' | 'd' | 't')) => write!(output, "{}", next()?),
            ('%', Some('q')) => write!(output, "{}", Json::from(next()?.to_string())),
            ('%', Some('%')) => output.write_char('%'),
            ('%', _) => return Err(Problem::invalid("`printf` knows only %s, %v, %d, %t and %q")),
            (plain, _) => output.write_char(plain),
        };
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::go_type::ONE_PLATFORM;
    use super::*;

    fn render(text: &str) -> String {
        let data = json!({"name": "n", "image": {"config": {"Env": ["A=1", "B=2"]}}});
        let rendered =
            Template::parse(text).and_then(|t| t.render(Value::new(&data, &ONE_PLATFORM)));
        rendered.unwrap_or_else(|problem| problem.to_string())
    }

    #[test]
    fn a_mistake_is_named() {
        assert_eq!(render("{{.Nmae}}"), "in --format: there is no field `Nmae`");
        assert_eq!(render("{{if .Name}}"), "in --format: `if` has no `end`");
        assert_eq!(render("{{.Name"), "in --format: expected `}}` at ``");
        assert_eq!(render("{{upper .Name}}"), "in --format: no function `upper` takes 1 values");
        assert_eq!(
            render(&format!("{{{{{}", "(".repeat(99) + "}}")),
            "in --format: it is nested more than 32 deep"
        );
    }

    #[test]
    fn no_sequence_of_words_panics() {
        let words = "{{ }} {{- -}} ( ) ).Env | , := $ $x . .Image.Config .Env if else end range with \
                     index json printf len \"%\" \"é ` 0 -1 nil /* */";
        let words: Vec<_> = words.split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        let rendered = (0..5000).filter(|_| {
            let sequence: Vec<_> =
                (0..random.usize(1..8)).flat_map(|_| random.choice(&words)).copied().collect();
            !render(&format!("{{{{{}}}}}", sequence.join(" "))).starts_with("in --format")
        });
        assert!(rendered.count() > 100);
    }
}
