//! `function` blocks, and the functions that look at this machine.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;

use super::field::Parsed;
use super::files::read_file;
use super::globals::{required, unknown_in};
use super::load::Context;
use crate::error::Problem;
use crate::hcl::{self, Block, Expr, Mention, Text, UserFunction, Value};

pub type Functions<'a> = IndexMap<&'a str, UserFunction<'a>>;

const OF_THIS_MACHINE: [&str; 3] = ["file", "fileexists", "homedir"];

pub fn declare<'a>(
    blocks: IndexMap<&'a str, &'a Block>,
    context: &Context,
) -> Parsed<Functions<'a>> {
    let mut functions = Functions::new();
    for (name, block) in blocks {
        if let Some(problem) =
            unknown_in(block, &["params", "variadic_params", "result"], &[]).next()
        {
            return Err(problem);
        } else if hcl::is_function(name) || name == "homedir" {
            let message = format!("`{name}` is a standard function, so this block has no effect");
            context.warn(Problem::invalid(message).at(block.place.clone()));
            continue;
        }
        let parameters = &required(block, "params")?.expr;
        let not_a_list =
            || Problem::invalid("expected a list of names").at(parameters.place.clone());
        let function = UserFunction {
            parameters: parameters
                .elements()
                .ok_or_else(not_a_list)?
                .iter()
                .map(parameter)
                .collect::<Parsed<_>>()?,
            variadic: block
                .body
                .attribute("variadic_params")
                .map(|rest| parameter(&rest.expr))
                .transpose()?,
            result: &required(block, "result")?.expr,
        };
        functions.insert(name, function);
    }
    Ok(functions)
}

fn parameter(expr: &Expr) -> Parsed<Text> {
    let not_a_name = || Problem::invalid("expected a name, without quotes").at(expr.place.clone());
    expr.keyword().map(Text::from).ok_or_else(not_a_name)
}

/// Refuses a function that names what does not exist or that calls itself, even if it is not used.
pub fn check(
    functions: &Functions,
    is_global: impl Fn(&str) -> bool,
    context: &Context,
) -> Parsed<()> {
    let mut checker =
        Checker { functions, is_global: &is_global, context, finished: HashMap::new() };
    functions.keys().try_for_each(|name| checker.check(name))
}

struct Checker<'a> {
    functions: &'a Functions<'a>,
    is_global: &'a dyn Fn(&str) -> bool,
    context: &'a Context<'a>,
    finished: HashMap<&'a str, bool>,
}

impl<'a> Checker<'a> {
    fn check(&mut self, name: &'a str) -> Parsed<()> {
        let function = match (self.functions.get(name), self.finished.get(name)) {
            (_, Some(true)) => return Ok(()),
            (_, Some(false)) => {
                return Err(Problem::invalid(format!("the function `{name}` calls itself")));
            }
            (Some(function), None) => function,
            (None, _) if hcl::is_function(name) || OF_THIS_MACHINE.contains(&name) => return Ok(()),
            (None, _) => return Err(undefined(name, self.functions)),
        };
        self.finished.insert(name, false);
        let parameters =
            || function.parameters.iter().chain(&function.variadic).map(|name| &**name);
        for (mention, place) in function.result.mentions() {
            self.context.budget.spend(function.parameters.len())?;
            let checked = match mention {
                Mention::Function(callee) => self.context.budget.descend(|| self.check(callee)),
                Mention::Variable(name)
                    if (self.is_global)(name) || parameters().any(|known| known == name) =>
                {
                    Ok(())
                }
                Mention::Variable(name) => {
                    Err(Problem::invalid(format!("there is no variable or parameter `{name}`"))
                        .suggest(name, parameters()))
                }
            };
            checked.map_err(|problem| problem.at(place.clone()))?;
        }
        self.finished.insert(name, true);
        Ok(())
    }
}

pub fn undefined(name: &str, functions: &Functions) -> Problem {
    let known =
        hcl::function_names().chain(OF_THIS_MACHINE).chain(functions.keys().take(100).copied());
    Problem::invalid(format!("there is no function `{name}`")).suggest(name, known)
}

/// Calls `name`, if it is a function that looks at this machine.
pub fn call(name: &str, arguments: &[Value], context: &Context) -> Option<Parsed> {
    if let Err(limit) = context.budget.spend_steps(500) {
        return Some(Err(limit));
    }
    Some(match (name, arguments) {
        ("homedir", []) => Ok(context
            .environment
            .home()
            .map(|home| home.to_string_lossy())
            .unwrap_or_default()
            .as_ref()
            .into()),
        ("file" | "fileexists", [path]) => {
            path.to_text().and_then(|path| look_at(&path, name == "file", context))
        }
        ("homedir", _) => Err(Problem::invalid("`homedir` takes no argument")),
        ("file" | "fileexists", _) => Err(Problem::invalid(format!("`{name}` takes one path"))),
        _ => return None,
    })
}

fn look_at(name: &str, read: bool, context: &Context) -> Parsed {
    context.entitlements.borrow().check_read(Path::new(name))?;
    let path = context.environment.working_dir().join(name);
    if !read {
        return Ok(path.is_file().into());
    } else if path.exists() && !path.is_file() {
        return Err(Problem::invalid(format!("`{name}` is not a regular file")));
    }
    let file = read_file(name, &path)?;
    context.budget.spend(file.text.len())?;
    Ok(file.text.as_str().into())
}
