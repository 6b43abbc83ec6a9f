//! `secret` and `ssh`: where credentials come from. Their content is never read here.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::outputs::unless_empty;
use crate::bakefile::field::{Field, Parsed, entries};
use crate::bakefile::schema::Repeats;
use crate::bakefile::settings::text_at;
use crate::bakefile::text::csv_pairs;
use crate::environment::Environment;
use crate::error::Problem;
use crate::hcl::{Entries, Value};

/// With neither `src` nor `env`, it is the variable named `id` if that is set, else that file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Secret {
    pub id: String,
    pub src: Option<PathBuf>,
    pub env: Option<String>,
}

/// Keys or an agent's socket; with no paths, the agent at `SSH_AUTH_SOCK`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ssh {
    pub id: String,
    pub paths: Vec<PathBuf>,
}

impl Field for Secret {
    const REPEATS: Repeats = Repeats::ReplaceBy("id");

    fn canonical(value: &Value) -> Parsed {
        let mut fields = Entries::new();
        if let Some(text) = value.as_str() {
            fields = parse_secret(text)?;
        } else {
            for (key, value) in entries(value)?
                .iter()
                .filter(|(key, value)| matches!(&***key, "id" | "src" | "env") && !value.is_null())
            {
                fields.insert(key.clone(), String::canonical(value)?);
            }
        }
        fields.retain(|_, value| value.as_str() != Some(""));
        Ok(Value::object(fields))
    }

    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        unless_empty::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        Ok(Self {
            id: text_at(value, "id")
                .ok_or_else(|| Problem::invalid("a secret needs an `id`"))?
                .to_owned(),
            src: text_at(value, "src").map(PathBuf::from),
            env: text_at(value, "env").map(str::to_owned),
        })
    }
}

fn parse_secret(text: &str) -> Parsed<Entries> {
    let mut fields = Entries::new();
    let mut from_environment = false;
    for (key, value) in csv_pairs(text)? {
        match (key.to_lowercase().as_str(), value.as_str()) {
            ("type", "file" | "env") => from_environment = value == "env",
            ("type", _) => {
                return Err(Problem::invalid(format!(
                    "a secret's type is `file` or `env`, and not `{value}`"
                )));
            }
            ("source", _) => drop(fields.insert("src".into(), Value::verbatim(&value))),
            (key @ ("id" | "src" | "env"), _) => {
                drop(fields.insert(key.into(), Value::verbatim(&value)))
            }
            _ => {
                return Err(Problem::invalid(format!("a secret has no key `{key}`"))
                    .hint("it has `id`, `src`, `env` and `type`"));
            }
        }
    }
    if from_environment
        && !fields.contains_key("env")
        && let Some(name) = fields.remove("src")
    {
        fields.insert("env".into(), name);
    }
    Ok(fields)
}

/// Gives the declared secret `id` the origin in `text`, such as `env=TOKEN`.
pub fn redirect_secret(secrets: &[Value], id: &str, text: &str) -> Parsed<Vec<Value>> {
    let Some(index) = secrets.iter().position(|secret| text_at(secret, "id") == Some(id)) else {
        let declared = secrets.iter().filter_map(|secret| text_at(secret, "id"));
        return Err(Problem::invalid(format!("no secret `{id}` is declared")).suggest(id, declared));
    };
    let mut fields = parse_secret(text)?;
    if fields
        .insert("id".into(), Value::verbatim(id))
        .is_some_and(|given| given.as_str() != Some(id))
    {
        return Err(Problem::invalid(format!("the value has another id than `{id}`")));
    }
    let mut secrets = secrets.to_vec();
    secrets[index] = Secret::canonical(&Value::object(fields))?;
    Ok(secrets)
}

impl Secret {
    /// The file that it names or falls back on.
    pub(in crate::bakefile) fn file(&self, environment: &Environment) -> Option<&Path> {
        let by_id = self.env.is_none() && environment.get(&self.id).is_none();
        self.src.as_deref().or(by_id.then(|| Path::new(&self.id)))
    }

    /// Reads it from its variable, or else from its file.
    pub fn value(&self, environment: &Environment) -> Result<Vec<u8>, Problem> {
        /// The most that BuildKit takes.
        const LARGEST: u64 = 500 << 10;
        let refusal = |cause: String| {
            Problem::invalid(format!("cannot read the secret `{}`: {cause}", self.id))
                .hint("give it a file as `src`, or a variable as `env`")
        };
        let Some(path) = self.file(environment).filter(|_| self.env.is_none()) else {
            let name = self.env.as_deref().unwrap_or(&self.id);
            let value = environment.get(name).map(Into::into);
            return value.ok_or_else(|| refusal(format!("{name} is not set")));
        };
        let path = environment.working_dir().join(path);
        if path.metadata().is_ok_and(|metadata| metadata.len() > LARGEST) {
            return Err(refusal(format!("it is larger than {}", crate::units::size(LARGEST))));
        }
        fs_err::read(path).map_err(|error| refusal(error.to_string()))
    }

    pub(super) fn check(&self, environment: &Environment) -> Parsed<()> {
        let Some(path) = self.file(environment) else { return Ok(()) };
        environment.working_dir().join(path).metadata().map(drop).map_err(|error| {
            let problem = Problem::invalid(format!(
                "cannot read the secret `{}` from `{}`: {error}",
                self.id,
                path.display()
            ));
            if self.src.is_some() { problem } else { problem.hint("give it a `src` or an `env`") }
        })
    }
}

impl Field for Ssh {
    const REPEATS: Repeats = Repeats::ReplaceBy("id");

    fn canonical(value: &Value) -> Parsed {
        let (id, paths) = match value.as_str().map(|text| (text, text.split_once('='))) {
            Some((_, Some((id, paths)))) => {
                (Value::verbatim(id), Value::strings(paths.split(',').map(Value::verbatim)))
            }
            Some((id, None)) => (Value::verbatim(id), Value::NULL),
            None => {
                let fields = entries(value)?;
                let field = |key, canonical: fn(&Value) -> Parsed| {
                    fields
                        .get(key)
                        .filter(|value| !value.is_null())
                        .map_or(Ok(Value::NULL), canonical)
                };
                (field("id", String::canonical)?, field("paths", Vec::<String>::canonical)?)
            }
        };
        let id = id.as_str().is_some_and(|id| !id.is_empty()).then(|| ("id".into(), id));
        let paths =
            paths.items().is_some_and(|paths| !paths.is_empty()).then(|| ("paths".into(), paths));
        Ok(Value::object(id.into_iter().chain(paths).collect()))
    }

    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        unless_empty::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        let paths = entries(value)?.get("paths").and_then(Value::items).unwrap_or_default();
        Ok(Self {
            id: text_at(value, "id").unwrap_or("default").to_owned(),
            paths: paths
                .iter()
                .filter_map(Value::as_str)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
                .collect(),
        })
    }
}

impl Ssh {
    pub(super) fn check(&self, environment: &Environment) -> Parsed<()> {
        let agent = environment.non_empty("SSH_AUTH_SOCK").map(PathBuf::from);
        let paths = if self.paths.is_empty() { agent.as_slice() } else { &self.paths };
        if paths.is_empty() {
            return Err(Problem::invalid(format!(
                "`{}` needs an SSH agent, but SSH_AUTH_SOCK is not set",
                self.id
            ))
            .hint("start one with `eval $(ssh-agent)`, or name a key: `ID=PATH`"));
        }
        paths.iter().try_for_each(|path| {
            let found = environment.working_dir().join(path).metadata();
            found.map(drop).map_err(|error| {
                Problem::invalid(format!("cannot use `{}` for SSH: {error}", path.display()))
            })
        })
    }
}
