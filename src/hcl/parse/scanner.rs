//! Finds where each construct of the native syntax ends, and sketches it for hcl-rs.

use hcl_edit::expr::BinaryOperator;

use super::sketch::Sketch;
use super::tokens::{Class, Lines, Scanner, Token};
use crate::error::Problem;
use crate::hcl::limits::MOST_OPERATORS;
use crate::hcl::syntax::Node;
use crate::hcl::{Body, Expr, Number, Value};

/// hcl-rs takes 128 operators in a row, so a longer chain is given to it in pieces.
const OPERATORS_AT_ONCE: usize = 32;

impl<'a> Scanner<'a> {
    pub fn body(mut self) -> Result<Body, Problem> {
        let mut sketch = Sketch::default();
        let mut open = Vec::new();
        loop {
            let token = self.next(Lines::End)?;
            match (token.class, token.text) {
                (Class::End, _) => break,
                (_, "\"") => sketch.push_part(self.label(token)?),
                (_, "=") => {
                    self.sketch(&mut sketch, token);
                    sketch.push_part(self.expression(Lines::End)?);
                }
                (_, text) => {
                    if text == "{" {
                        open.push(token);
                    } else if text == "}" && open.pop().is_none() {
                        return Err(self.problem(token.range(), "this `}` closes nothing"));
                    }
                    self.sketch(&mut sketch, token);
                }
            }
        }
        match open.pop() {
            Some(opener) => Err(self.unclosed(opener)),
            None => sketch.into_body(),
        }
    }

    fn label(&mut self, quote: Token<'a>) -> Result<Expr, Problem> {
        let label = self.quoted(quote)?;
        match label.node {
            Node::Literal(_) => Ok(label),
            _ => Err(Problem::invalid("a label cannot hold an interpolation")
                .at(label.place)
                .hint("to compute a name, use the `matrix` and `name` attributes")),
        }
    }

    pub fn whole_expression(mut self) -> Result<Expr, Problem> {
        let expr = self.expression(Lines::Continue)?;
        match self.next(Lines::Continue)? {
            Token { class: Class::End, .. } => Ok(expr),
            extra => Err(self.expected("nothing more", extra)),
        }
    }

    pub fn expression(&mut self, lines: Lines) -> Result<Expr, Problem> {
        self.nested(|this| {
            let mut sketch = this.operations(lines)?;
            if let Some(question) = this.take("?", lines)? {
                this.sketch(&mut sketch, question);
                sketch.push_part(this.expression(lines)?);
                let colon = this.next(lines)?;
                if colon.text != ":" {
                    let problem = this.expected("the `:` of the conditional", colon);
                    return Err(problem.hint("to spread it over lines, put it in parentheses"));
                }
                this.sketch(&mut sketch, colon);
                sketch.push_part(this.expression(lines)?);
            }
            sketch.into_expr()
        })
    }

    /// Operands with operators between them.
    fn operations(&mut self, lines: Lines) -> Result<Sketch<'a>, Problem> {
        let mut sketch = Sketch::default();
        let (mut loosest, mut pending) = (u8::MAX, 0);
        for _ in 0..=MOST_OPERATORS {
            self.operand(&mut sketch, lines)?;
            let token = self.peek(lines)?;
            let operator = (token.class == Class::Symbol).then(|| binary_operator(token.text));
            let Some(operator) = operator.flatten() else { return Ok(sketch) };
            // All that precedes an operator which binds no tighter than any before is its operand.
            if pending >= OPERATORS_AT_ONCE && operator.precedence() <= loosest {
                let left = std::mem::take(&mut sketch).into_expr()?;
                sketch.push_part(left);
                pending = 0;
            }
            (loosest, pending) = (loosest.min(operator.precedence()), pending + 1);
            self.pass(token);
            self.sketch(&mut sketch, token);
        }
        let message = format!("an expression has more than {MOST_OPERATORS} operators");
        Err(self.problem(self.at..self.at, message))
    }

    fn operand(&mut self, sketch: &mut Sketch<'a>, lines: Lines) -> Result<(), Problem> {
        let mut token = self.next(lines)?;
        while matches!(token.text, "-" | "!") {
            self.sketch(sketch, token);
            token = self.next(lines)?;
        }
        match (token.class, token.text) {
            (Class::Number, _) => sketch.push_part(self.number(token)?),
            (Class::Heredoc, _) => sketch.push_part(self.heredoc(token)?),
            (Class::Word, _) => self.word(sketch, token, lines)?,
            (_, "\"") => sketch.push_part(self.quoted(token)?),
            (_, "{") if self.peek(Lines::Continue)?.text != "for" => {
                sketch.push_part(self.object(token)?);
            }
            (_, "(" | "[" | "{") => self.bracketed(sketch, token)?,
            _ => return Err(self.expected("a value", token)),
        }
        self.steps(sketch, lines)
    }

    fn number(&self, token: Token) -> Result<Expr, Problem> {
        let place = self.place(token.range());
        match Number::parse(token.text) {
            Ok(number) => Ok(Expr::new(Node::Literal(Value::Number(number)), place)),
            Err(problem) => Err(problem.at(place).hint("if it is text, put it in quotes")),
        }
    }

    /// A variable, a keyword or a call.
    fn word(
        &mut self,
        sketch: &mut Sketch<'a>,
        word: Token<'a>,
        lines: Lines,
    ) -> Result<(), Problem> {
        self.sketch(sketch, word);
        while let Some(separator) = self.take("::", lines)? {
            self.sketch(sketch, separator);
            let name = self.name(lines)?;
            self.sketch(sketch, name);
        }
        match self.take("(", lines)? {
            Some(opener) => self.bracketed(sketch, opener),
            None => Ok(()),
        }
    }

    pub fn name(&mut self, lines: Lines) -> Result<Token<'a>, Problem> {
        let token = self.next(lines)?;
        if token.class == Class::Word { Ok(token) } else { Err(self.expected("a name", token)) }
    }

    /// The attributes, indexes and splats after an operand.
    fn steps(&mut self, sketch: &mut Sketch<'a>, lines: Lines) -> Result<(), Problem> {
        loop {
            let token = self.peek(lines)?;
            if !matches!(token.text, "." | "[") {
                return Ok(());
            }
            self.pass(token);
            if token.text == "[" {
                self.bracketed(sketch, token)?;
                continue;
            }
            self.sketch(sketch, token);
            let name = self.next(lines)?;
            match name.class {
                Class::Number if !name.text.contains('.') => sketch.push_index(self.number(name)?),
                _ if name.class == Class::Word || name.text == "*" => self.sketch(sketch, name),
                _ => return Err(self.expected("the name of an attribute", name)),
            }
        }
    }

    /// A list, arguments, an index, parentheses or a `for`, through its closing bracket.
    fn bracketed(&mut self, sketch: &mut Sketch<'a>, opener: Token<'a>) -> Result<(), Problem> {
        let closer = match opener.text {
            "(" => ")",
            "[" => "]",
            _ => "}",
        };
        self.sketch(sketch, opener);
        if closer != ")"
            && let Some(keyword) = self.take("for", Lines::Continue)?
        {
            self.sketch(sketch, keyword);
            for token in self.loop_names()? {
                self.sketch(sketch, token);
            }
        }
        loop {
            let token = self.peek(Lines::Continue)?;
            if token.class == Class::End {
                return Err(self.unclosed(opener));
            } else if !matches!(token.text, "*" | "if" | ")" | "]" | "}")
                || sketch.wants_value(token)
            {
                sketch.push_part(self.expression(Lines::Continue)?);
            }
            let token = self.next(Lines::Continue)?;
            self.sketch(sketch, token);
            match token.text {
                text if text == closer => return Ok(()),
                "," | ":" | "=>" | "..." | "if" | "*" => {}
                "" => return Err(self.unclosed(opener)),
                _ => return Err(self.expected(&format!("`,` or `{closer}`"), token)),
            }
        }
    }

    /// The tokens after `for`: one name or two, and `in`.
    pub fn loop_names(&mut self) -> Result<Vec<Token<'a>>, Problem> {
        let mut tokens = vec![self.name(Lines::Continue)?];
        if let Some(comma) = self.take(",", Lines::Continue)? {
            tokens.extend([comma, self.name(Lines::Continue)?]);
        }
        match self.next(Lines::Continue)? {
            keyword if keyword.text == "in" => tokens.push(keyword),
            other => return Err(self.expected("`in`", other)),
        }
        Ok(tokens)
    }

    /// An object that is written out. A key may come twice, and then the last one wins.
    fn object(&mut self, opener: Token<'a>) -> Result<Expr, Problem> {
        let mut items = Vec::new();
        while self.take("}", Lines::Continue)?.is_none() {
            let first = self.peek(Lines::Continue)?;
            if first.class == Class::End {
                return Err(self.unclosed(opener));
            }
            self.at = first.start;
            let key = self.object_key(first)?;
            let separator = self.next(Lines::End)?;
            if !matches!(separator.text, "=" | ":") {
                return Err(self.expected("`=` after the key", separator));
            }
            items.push((key, self.expression(Lines::End)?));
            match self.peek(Lines::End)? {
                token if token.text == "," => drop(self.pass(token)),
                Token { text: "}", .. } | Token { class: Class::Newline | Class::End, .. } => {}
                other => return Err(self.expected("`,`, `}` or a new line", other)),
            }
        }
        Ok(Expr::new(Node::Object(items), self.place(opener.start..self.at)))
    }

    fn object_key(&mut self, first: Token<'a>) -> Result<Expr, Problem> {
        let key = self.expression(Lines::End)?;
        if first.class == Class::Word && self.at == first.range().end {
            return Ok(Expr::new(Node::Literal(first.text.into()), key.place));
        } else if key.path().is_some() {
            return Err(Problem::invalid("this key could be a name or a reference")
                .at(key.place)
                .hint(
                    "put it in quotes if it is a name, and in parentheses if it is a reference",
                ));
        }
        Ok(key)
    }

    fn sketch(&self, sketch: &mut Sketch<'a>, token: Token<'a>) {
        sketch.push_token(token, self.place(token.range()));
    }
}

fn binary_operator(symbol: &str) -> Option<BinaryOperator> {
    // The test spares most symbols the making of an error.
    symbol.starts_with(|c| "=!<>+-*/%&|".contains(c)).then(|| symbol.parse().ok())?
}
