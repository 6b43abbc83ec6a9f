//! One construct as plain text for hcl-rs to parse, and the lowering of what it makes of it.
//!
//! Parts that are already parsed stand in the text as `""`, and are put back by their position.

use hcl_edit::expr::{Expression, ForExpr, FuncCall, TraversalOperator};
use hcl_edit::structure::{self, BlockLabel, Structure};
use hcl_edit::{Span, parser};

use super::tokens::Token;
use crate::error::{Place, Problem};
use crate::hcl::syntax::{Accessor, Call, For, Node};
use crate::hcl::{Attribute, Block, Body, Expr, Text, Value};

#[derive(Default)]
pub struct Fragment<'a> {
    text: String,
    pieces: Vec<Piece<'a>>,
}

struct Piece<'a> {
    /// Its position in the fragment.
    start: usize,
    place: Place,
    token: Option<Token<'a>>,
    part: Option<Expr>,
}

impl<'a> Fragment<'a> {
    pub fn push_token(&mut self, token: Token<'a>, place: Place) {
        self.push(token.text, place, Some(token), None);
    }

    pub fn push_part(&mut self, part: Expr) {
        self.push("\"\"", part.place.clone(), None, Some(part));
    }

    /// Adds the number in `list.0`.
    pub fn push_index(&mut self, index: Expr) {
        self.push("0", index.place.clone(), None, Some(index));
    }

    fn push(&mut self, text: &str, place: Place, token: Option<Token<'a>>, part: Option<Expr>) {
        self.pieces.push(Piece { start: self.text.len(), place, token, part });
        self.text.push_str(text);
        self.text.push(' ');
    }

    /// Whether `if` would be a variable here, and not the filter of a `for`.
    pub fn wants_value(&self, next: Token) -> bool {
        next.text == "if" && !self.text.ends_with("... ")
    }

    pub fn into_expr(mut self) -> Result<Expr, Problem> {
        if let [only] = &mut self.pieces[..]
            && let Some(part) = only.part.take()
        {
            return Ok(part);
        }
        let parsed =
            parser::parse_expr(self.text.trim_end()).map_err(|error| self.explain(&error))?;
        Ok(self.expr(&parsed))
    }

    pub fn into_body(mut self) -> Result<Body, Problem> {
        let parsed = parser::parse_body(&self.text).map_err(|error| self.explain(&error))?;
        self.body(&parsed)
    }

    fn explain(&self, error: &parser::Error) -> Problem {
        let offset = error.location().offset();
        let index = self.pieces.partition_point(|piece| piece.start < offset);
        let Some(piece) = self.pieces.get(index).or(self.pieces.last()) else {
            return Problem::invalid(error.message());
        };
        let found = piece.token.map_or("this value".into(), |token| token.describe());
        let problem = if error.message().contains("redefined attribute") {
            Problem::invalid(format!("{found} is set twice"))
        } else if error.message().contains("nesting depth") || error.message().contains("chained") {
            Problem::invalid("this is nested too deeply")
                .hint("split it, with parentheses or variables")
        } else if error.message().starts_with("invalid block body") {
            Problem::invalid(format!("{found} was not expected in this block"))
                .hint("put each attribute, and the closing `}`, on a line of its own")
        } else if error.message().starts_with("invalid structure") {
            Problem::invalid(format!("expected `=` or `{{`, but found {found}"))
        } else {
            let wanted = error.message().split_once("expected ").map(|(_, wanted)| wanted);
            let problem = Problem::invalid(format!("{found} was not expected here"));
            wanted
                .into_iter()
                .fold(problem, |problem, wanted| problem.hint(format!("expected {wanted}")))
        };
        problem.at(piece.place.clone())
    }

    fn piece_at(&self, offset: usize) -> usize {
        self.pieces.partition_point(|piece| piece.start <= offset).saturating_sub(1)
    }

    /// The indexes of the first and the last piece of `node`.
    fn extent(&self, node: &impl Span) -> (usize, usize) {
        let span = node.span().unwrap_or(0..self.text.len());
        (self.piece_at(span.start), self.piece_at(span.end.saturating_sub(1).max(span.start)))
    }

    fn place(&self, (first, last): (usize, usize)) -> Place {
        let Place { file, range } = &self.pieces[first].place;
        Place { file: file.clone(), range: range.start..self.pieces[last].place.range.end }
    }

    /// The part that `node` ends with.
    fn part(&mut self, node: &impl Span) -> Expr {
        let index = self.extent(node).1;
        let piece = &mut self.pieces[index];
        let null = || Expr::new(Node::Literal(Value::NULL), piece.place.clone());
        piece.part.take().unwrap_or_else(null)
    }

    fn body(&mut self, parsed: &structure::Body) -> Result<Body, Problem> {
        let mut body = Body::default();
        for structure in parsed.iter() {
            match structure {
                Structure::Attribute(attribute) => body.attributes.push(Attribute {
                    name: attribute.key.as_str().into(),
                    name_place: self.place(self.extent(&attribute.key)),
                    expr: self.expr(&attribute.value),
                }),
                Structure::Block(block) => {
                    let first = self.extent(&block.ident).0;
                    body.blocks.push(Block {
                        keyword: block.ident.as_str().into(),
                        labels: block.labels.iter().map(|label| self.label(label)).collect(),
                        place: self.place((first, first + block.labels.len())),
                        body: self.body(&block.body)?,
                    });
                }
            }
        }
        Ok(body)
    }

    fn label(&mut self, label: &BlockLabel) -> Text {
        match self.part(label).node {
            Node::Literal(Value::String(text)) => text,
            _ => label.as_str().into(),
        }
    }

    fn expr(&mut self, parsed: &Expression) -> Expr {
        let node = match parsed {
            Expression::Null(_) => Node::Literal(Value::NULL),
            Expression::Bool(truth) => Node::Literal(Value::Bool(**truth)),
            Expression::Variable(name) => Node::Variable(name.as_str().into()),
            Expression::Array(items) => {
                Node::Tuple(items.iter().map(|item| self.expr(item)).collect())
            }
            Expression::Parenthesis(group) => Node::Wrapped(Box::new(self.expr(group.inner()))),
            Expression::UnaryOp(operation) => {
                Node::Unary(*operation.operator, Box::new(self.expr(&operation.expr)))
            }
            Expression::BinaryOp(operation) => {
                let operands = [&operation.lhs_expr, &operation.rhs_expr];
                Node::Binary(*operation.operator, Box::new(operands.map(|side| self.expr(side))))
            }
            Expression::Conditional(choice) => {
                let parts = [&choice.cond_expr, &choice.true_expr, &choice.false_expr];
                Node::Conditional(Box::new(parts.map(|part| self.expr(part))))
            }
            Expression::Traversal(traversal) => {
                let accessors =
                    traversal.operators.iter().map(|accessor| self.accessor(accessor)).collect();
                Node::Traversal(Box::new(self.expr(&traversal.expr)), accessors)
            }
            Expression::FuncCall(call) => Node::Call(self.call(call)),
            Expression::ForExpr(each) => Node::For(Box::new(self.for_expr(each))),
            Expression::String(_)
            | Expression::Number(_)
            | Expression::Object(_)
            | Expression::StringTemplate(_)
            | Expression::HeredocTemplate(_) => return self.part(parsed),
        };
        Expr::new(node, self.place(self.extent(parsed)))
    }

    fn accessor(&mut self, accessor: &hcl_edit::Decorated<TraversalOperator>) -> Accessor {
        match &**accessor {
            TraversalOperator::GetAttr(name) => Accessor::Attribute(name.as_str().into()),
            TraversalOperator::Index(key) => Accessor::Index(self.expr(key)),
            TraversalOperator::LegacyIndex(_) => Accessor::LegacyIndex(self.part(accessor)),
            TraversalOperator::AttrSplat(_) => Accessor::AttributeSplat,
            TraversalOperator::FullSplat(_) => Accessor::Splat,
        }
    }

    fn call(&mut self, call: &FuncCall) -> Call {
        let path = call.name.namespace.iter().chain([&call.name.name]).map(|name| name.as_str());
        Call {
            name: path.collect::<Vec<_>>().join("::").into(),
            arguments: call.args.iter().map(|argument| self.expr(argument)).collect(),
            expand: call.args.expand_final(),
        }
    }

    fn for_expr(&mut self, each: &ForExpr) -> For {
        For {
            key_name: each.intro.key_var.as_ref().map(|name| name.as_str().into()),
            value_name: each.intro.value_var.as_str().into(),
            collection: self.expr(&each.intro.collection_expr),
            key: each.key_expr.as_ref().map(|key| self.expr(key)),
            value: self.expr(&each.value_expr),
            grouping: each.grouping,
            condition: each.cond.as_ref().map(|condition| self.expr(&condition.expr)),
        }
    }
}
