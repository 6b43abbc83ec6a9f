//! Quoted strings, heredocs and the strings of JSON files, with their interpolations.

use std::ops::Range;

use super::tokens::{Class, Lines, Scanner, Token};
use crate::error::{Place, Problem};
use crate::hcl::syntax::{For, Node};
use crate::hcl::{Expr, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form<'a> {
    Quoted,
    /// With its closing marker.
    Heredoc(&'a str),
    Bare,
}

enum Element {
    /// Never more than one line, since `~` and `<<-` work on lines.
    Literal(String),
    Interpolation(Expr),
    If(Expr),
    Else,
    EndIf,
    For(Option<Text>, Text, Expr),
    EndFor,
}

type Placed = (Element, Range<usize>);
type Elements = Vec<Placed>;

impl<'a> Scanner<'a> {
    pub fn quoted(&mut self, quote: Token<'a>) -> Result<Expr, Problem> {
        let elements = self.elements(Form::Quoted, quote)?;
        self.assemble(elements, quote.start)
    }

    pub fn heredoc(&mut self, opener: Token<'a>) -> Result<Expr, Problem> {
        let marker = opener.text.trim_start_matches(['<', '-']).trim_end();
        let mut elements = self.elements(Form::Heredoc(marker), opener)?;
        if opener.text.starts_with("<<-") {
            dedent(&mut elements);
        }
        self.assemble(elements, opener.start)
    }

    /// All of the text, as a template.
    pub fn bare_template(mut self) -> Result<Expr, Problem> {
        let elements =
            self.elements(Form::Bare, Token { class: Class::End, text: "", start: 0 })?;
        self.assemble(elements, 0)
    }

    fn elements(&mut self, form: Form, opener: Token<'a>) -> Result<Elements, Problem> {
        let mut elements = Elements::new();
        let mut strip_next = false;
        while !self.closes(form, opener)? {
            let start = self.at;
            let element = if let [b'$' | b'%', b'{', after @ ..] = self.rest().as_bytes() {
                let strip = after.starts_with(b"~");
                if strip && let Some((Element::Literal(before), _)) = elements.last_mut() {
                    before.truncate(before.trim_end().len());
                }
                let opener = Token { class: Class::Symbol, text: &self.rest()[..2], start };
                self.at += 2 + usize::from(strip);
                let element = self.sequence(opener)?;
                strip_next = self.text[..self.at].ends_with("~}");
                element
            } else {
                let text = self.literal(form)?;
                let strip = std::mem::take(&mut strip_next);
                Element::Literal(if strip { text.trim_start().to_owned() } else { text })
            };
            self.count()?;
            elements.push((element, start..self.at));
        }
        Ok(elements)
    }

    /// Takes the end of the template, if it comes next.
    fn closes(&mut self, form: Form, opener: Token<'a>) -> Result<bool, Problem> {
        let rest = self.rest();
        match form {
            Form::Bare => return Ok(rest.is_empty()),
            Form::Quoted if rest.is_empty() || rest.starts_with(['\n', '\r']) => {
                let problem = self.problem(opener.range(), "this string is not closed on its line");
                return Err(
                    problem.hint("for several lines, write `\\n` or use a heredoc: `<<EOT`")
                );
            }
            Form::Quoted if rest.starts_with('"') => self.at += 1,
            Form::Heredoc(marker) if rest.is_empty() => {
                let hint = format!("end it with `{marker}` alone on a line, and a line ending");
                return Err(self.unclosed(opener).hint(hint));
            }
            Form::Heredoc(marker) if self.text[..self.at].ends_with('\n') => {
                match rest.split_once('\n') {
                    Some((line, _)) if line.trim() == marker => self.at += line.len(),
                    _ => return Ok(false),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Text up to the next sequence, or through the end of the line.
    fn literal(&mut self, form: Form) -> Result<String, Problem> {
        let mut text = String::new();
        loop {
            let rest = self.rest();
            let plain = rest.find(['$', '%', '"', '\\', '\n', '\r']).unwrap_or(rest.len());
            text.push_str(&rest[..plain]);
            self.at += plain;
            let rest = self.rest();
            let (meant, length) = match rest.as_bytes() {
                [] | [b'$' | b'%', b'{', ..] => return Ok(text),
                [b'"' | b'\n' | b'\r', ..] if form == Form::Quoted => return Ok(text),
                [b'\\', ..] if form == Form::Quoted => {
                    text.push(self.escape()?);
                    continue;
                }
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => (&rest[1..3], 3),
                _ => (&rest[..1], 1),
            };
            text.push_str(meant);
            self.at += length;
            if meant == "\n" {
                return Ok(text);
            }
        }
    }

    fn escape(&mut self) -> Result<char, Problem> {
        let rest = self.rest();
        let code_point = |length: usize| {
            let digits = rest.get(2..length).filter(|digits| !digits.starts_with('+'))?;
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, length))
        };
        let escape = match rest.as_bytes().get(1) {
            Some(b'n') => Some(('\n', 2)),
            Some(b'r') => Some(('\r', 2)),
            Some(b't') => Some(('\t', 2)),
            Some(b'"') => Some(('"', 2)),
            Some(b'\\') => Some(('\\', 2)),
            Some(b'u') => code_point(6),
            Some(b'U') => code_point(10),
            _ => None,
        };
        let (meant, length) = escape.ok_or_else(|| {
            self.problem(self.at..self.at + 2, "this is not a valid escape")
                .hint("write `\\\\` for a backslash, and `$${` for a literal `${`")
        })?;
        self.at += length;
        Ok(meant)
    }

    /// What is between `${` or `%{` and its `}`.
    fn sequence(&mut self, opener: Token<'a>) -> Result<Element, Problem> {
        let lines = Lines::Continue;
        let escaping = |problem: Problem| {
            let hint =
                || format!("to keep `{0}` as text, write `{1}{0}`", opener.text, &opener.text[..1]);
            if problem.hint.is_some() { problem } else { problem.hint(hint()) }
        };
        let element = if opener.text == "${" {
            Element::Interpolation(self.expression(lines).map_err(escaping)?)
        } else {
            let keyword = self.next(lines).map_err(escaping)?;
            match keyword.text {
                "if" => Element::If(self.expression(lines)?),
                "else" => Element::Else,
                "endif" => Element::EndIf,
                "endfor" => Element::EndFor,
                "for" => {
                    let names = self.loop_names()?;
                    let key = (names.len() > 2).then(|| names[0].text.into());
                    Element::For(key, names[names.len() - 2].text.into(), self.expression(lines)?)
                }
                _ => return Err(escaping(self.expected("`if`, `for` or their end", keyword))),
            }
        };
        match self.next(lines).map_err(escaping)? {
            Token { text: "}" | "~}", .. } => Ok(element),
            Token { class: Class::End, .. } => Err(self.unclosed(opener)),
            other => Err(escaping(self.expected("`}`", other))),
        }
    }

    /// Nests the directives of a template that began at `start` and has just ended.
    fn assemble(&mut self, mut elements: Elements, start: usize) -> Result<Expr, Problem> {
        let place = self.place(start..self.at);
        if let [(Element::Interpolation(_), _)] = elements[..]
            && let Some((Element::Interpolation(only), _)) = elements.pop()
        {
            return Ok(Expr::new(Node::Wrapped(Box::new(only)), place));
        }
        match self.section(&mut elements.into_iter(), &place)? {
            (template, None) => Ok(template),
            (_, Some((_, stray))) => Err(self.problem(stray, "this directive ends nothing")),
        }
    }

    /// A template, up to the directive that ends it, which is returned too.
    fn section(
        &mut self,
        elements: &mut std::vec::IntoIter<Placed>,
        place: &Place,
    ) -> Result<(Expr, Option<Placed>), Problem> {
        let expr = |node| Expr::new(node, place.clone());
        let (mut parts, mut text) = (Vec::new(), String::new());
        let end = loop {
            let part = match elements.next() {
                Some((Element::Literal(line), _)) => {
                    text.push_str(&line);
                    continue;
                }
                Some((Element::Interpolation(inner), _)) => inner,
                Some((opener @ (Element::If(_) | Element::For(..)), range)) => {
                    expr(self.nested(|this| this.directive(opener, range, elements, place))?)
                }
                end => break end,
            };
            if !text.is_empty() {
                parts.push(expr(Node::Literal(std::mem::take(&mut text).into())));
            }
            parts.push(part);
        };
        let last = expr(Node::Literal(text.into()));
        if parts.is_empty() {
            return Ok((last, end));
        }
        parts.push(last);
        Ok((expr(Node::Template(parts)), end))
    }

    fn directive(
        &mut self,
        opener: Element,
        range: Range<usize>,
        elements: &mut std::vec::IntoIter<Placed>,
        place: &Place,
    ) -> Result<Node, Problem> {
        let (first, mut end) = self.section(elements, place)?;
        let mut second = Expr::new(Node::Literal("".into()), place.clone());
        if let (Element::If(_), Some((Element::Else, _))) = (&opener, &end) {
            (second, end) = self.section(elements, place)?;
        }
        match (opener, end) {
            (Element::If(condition), Some((Element::EndIf, _))) => {
                Ok(Node::Conditional(Box::new([condition, first, second])))
            }
            (Element::For(key_name, value_name, collection), Some((Element::EndFor, _))) => {
                let (key, condition, grouping) = (None, None, false);
                let each = For {
                    key_name,
                    value_name,
                    collection,
                    key,
                    value: first,
                    grouping,
                    condition,
                };
                Ok(Node::Joined(Box::new(Expr::new(Node::For(Box::new(each)), place.clone()))))
            }
            (Element::If(_), _) => Err(self.problem(range, "this directive has no `%{ endif }`")),
            _ => Err(self.problem(range, "this directive has no `%{ endfor }`")),
        }
    }
}

/// Removes the indentation that all lines share. Blank lines neither count nor change.
fn dedent(elements: &mut Elements) {
    let mut lines = Vec::new();
    let mut shared = usize::MAX;
    let mut at_line_start = true;
    for (element, _) in elements {
        let starts_line = std::mem::replace(
            &mut at_line_start,
            matches!(element, Element::Literal(text) if text.ends_with('\n')),
        );
        match element {
            _ if !starts_line => {}
            Element::Literal(text) if text.trim().is_empty() && text.ends_with('\n') => {}
            Element::Literal(text) => {
                shared = shared.min(text.chars().take_while(|c| c.is_whitespace()).count());
                lines.push(text);
            }
            _ => shared = 0,
        }
    }
    for line in lines {
        *line = line.chars().skip(shared).collect();
    }
}
