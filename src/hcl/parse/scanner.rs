//! Finds where each construct of the native syntax ends, and writes it out as a fragment for hcl-rs.

use hcl_edit::expr::BinaryOperator;

use super::fragment::Fragment;
use super::tokens::{Class, Lines, Scanner, Token};
use crate::error::Problem;
use crate::hcl::limits::MOST_OPERATORS;
use crate::hcl::syntax::Node;
use crate::hcl::{Body, Expr, Number, Value};

/// hcl-rs takes 128 operators in a row, so a longer chain is given to it in pieces.
const OPERATORS_AT_ONCE: usize = 32;

impl<'a> Scanner<'a> {
    pub fn body(mut self) -> Result<Body, Problem> {
        let mut fragment = Fragment::default();
        let mut open = Vec::new();
        loop {
            let token = self.next(Lines::End)?;
            match (token.class, token.text) {
                (Class::End, _) => break,
                (_, "\"") => fragment.push_part(self.label(token)?),
                (_, "=") => {
                    self.append(&mut fragment, token);
                    fragment.push_part(self.expression(Lines::End)?);
                }
                (_, text) => {
                    if text == "{" {
                        open.push(token);
                    } else if text == "}" && open.pop().is_none() {
                        return Err(self.problem(token.range(), "this `}` closes nothing"));
                    }
                    self.append(&mut fragment, token);
                }
            }
        }
        match open.pop() {
            Some(opener) => Err(self.unclosed(opener)),
            None => fragment.into_body(),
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
            let mut fragment = this.operations(lines)?;
            if let Some(question) = this.take("?", lines)? {
                this.append(&mut fragment, question);
                fragment.push_part(this.expression(lines)?);
                let colon = this.next(lines)?;
                if colon.text != ":" {
                    let problem = this.expected("the `:` of the conditional", colon);
                    return Err(problem.hint("to spread it over lines, put it in parentheses"));
                }
                this.append(&mut fragment, colon);
                fragment.push_part(this.expression(lines)?);
            }
            fragment.into_expr()
        })
    }

    /// Operands with operators between them.
    fn operations(&mut self, lines: Lines) -> Result<Fragment<'a>, Problem> {
        let mut fragment = Fragment::default();
        let (mut loosest, mut pending) = (u8::MAX, 0);
        for _ in 0..=MOST_OPERATORS {
            self.operand(&mut fragment, lines)?;
            let token = self.peek(lines)?;
            let operator = (token.class == Class::Symbol).then(|| binary_operator(token.text));
            let Some(operator) = operator.flatten() else { return Ok(fragment) };
            // All that precedes an operator which binds no tighter than any before is its operand.
            if pending >= OPERATORS_AT_ONCE && operator.precedence() <= loosest {
                let left = std::mem::take(&mut fragment).into_expr()?;
                fragment.push_part(left);
                pending = 0;
            }
            (loosest, pending) = (loosest.min(operator.precedence()), pending + 1);
            self.pass(token);
            self.append(&mut fragment, token);
        }
        let message = format!("an expression has more than {MOST_OPERATORS} operators");
        Err(self.problem(self.at..self.at, message))
    }

    fn operand(&mut self, fragment: &mut Fragment<'a>, lines: Lines) -> Result<(), Problem> {
        let mut token = self.next(lines)?;
        while matches!(token.text, "-" | "!") {
            self.append(fragment, token);
            token = self.next(lines)?;
        }
        match (token.class, token.text) {
            (Class::Number, _) => fragment.push_part(self.number(token)?),
            (Class::Heredoc, _) => fragment.push_part(self.heredoc(token)?),
            (Class::Word, _) => self.word(fragment, token, lines)?,
            (_, "\"") => fragment.push_part(self.quoted(token)?),
            (_, "{") if self.peek(Lines::Continue)?.text != "for" => {
                fragment.push_part(self.object(token)?);
            }
            (_, "(" | "[" | "{") => self.bracketed(fragment, token)?,
            _ => return Err(self.expected("a value", token)),
        }
        self.accessors(fragment, lines)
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
        fragment: &mut Fragment<'a>,
        word: Token<'a>,
        lines: Lines,
    ) -> Result<(), Problem> {
        self.append(fragment, word);
        while let Some(separator) = self.take("::", lines)? {
            self.append(fragment, separator);
            let name = self.name(lines)?;
            self.append(fragment, name);
        }
        match self.take("(", lines)? {
            Some(opener) => self.bracketed(fragment, opener),
            None => Ok(()),
        }
    }

    pub fn name(&mut self, lines: Lines) -> Result<Token<'a>, Problem> {
        let token = self.next(lines)?;
        if token.class == Class::Word { Ok(token) } else { Err(self.expected("a name", token)) }
    }

    /// The attributes, indexes and splats after an operand.
    fn accessors(&mut self, fragment: &mut Fragment<'a>, lines: Lines) -> Result<(), Problem> {
        loop {
            let token = self.peek(lines)?;
            if !matches!(token.text, "." | "[") {
                return Ok(());
            }
            self.pass(token);
            if token.text == "[" {
                self.bracketed(fragment, token)?;
                continue;
            }
            self.append(fragment, token);
            let name = self.next(lines)?;
            match name.class {
                Class::Number if !name.text.contains('.') => {
                    fragment.push_index(self.number(name)?)
                }
                _ if name.class == Class::Word || name.text == "*" => self.append(fragment, name),
                _ => return Err(self.expected("the name of an attribute", name)),
            }
        }
    }

    /// A list, arguments, an index, parentheses or a `for`, through its closing bracket.
    fn bracketed(&mut self, fragment: &mut Fragment<'a>, opener: Token<'a>) -> Result<(), Problem> {
        let closer = match opener.text {
            "(" => ")",
            "[" => "]",
            _ => "}",
        };
        self.append(fragment, opener);
        if closer != ")"
            && let Some(keyword) = self.take("for", Lines::Continue)?
        {
            self.append(fragment, keyword);
            for token in self.loop_names()? {
                self.append(fragment, token);
            }
        }
        loop {
            let token = self.peek(Lines::Continue)?;
            if token.class == Class::End {
                return Err(self.unclosed(opener));
            } else if !matches!(token.text, "*" | "if" | ")" | "]" | "}")
                || fragment.wants_value(token)
            {
                fragment.push_part(self.expression(Lines::Continue)?);
            }
            let token = self.next(Lines::Continue)?;
            self.append(fragment, token);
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

    fn append(&self, fragment: &mut Fragment<'a>, token: Token<'a>) {
        fragment.push_token(token, self.place(token.range()));
    }
}

fn binary_operator(symbol: &str) -> Option<BinaryOperator> {
    // The test spares most symbols the making of an error.
    symbol.starts_with(|c| "=!<>+-*/%&|".contains(c)).then(|| symbol.parse().ok())?
}
