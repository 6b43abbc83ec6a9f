//! A target's `annotations`, `ulimits`, `resources`, `call` and `policy`.

use serde::Serialize;

use super::outputs::unless_empty;
use super::{Bytes, Platform};
use crate::bakefile::field::{Field, Parsed, as_written, choice, entries, within};
use crate::bakefile::schema::Form;
use crate::bakefile::text::{csv_fields, csv_pairs, parse_bool};
use crate::error::Problem;
use crate::hcl::{Entries, Value};

/// One annotation at one level: `index,manifest:k=v` is two of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Annotation {
    /// `manifest`, `index`, `manifest-descriptor` or `index-descriptor`.
    pub level: Option<String>,
    pub platform: Option<Platform>,
    pub key: String,
    pub value: String,
}

impl Field for Annotation {
    fn read(value: &Value) -> Parsed<Self> {
        let text = value.to_text()?;
        let (key, value) = text
            .split_once('=')
            .ok_or_else(|| Problem::invalid(format!("`{text}` is not `key=value`")))?;
        Ok(Self { level: None, platform: None, key: key.to_owned(), value: value.to_owned() })
    }

    fn read_entries(value: &Value) -> Parsed<Vec<Self>> {
        const LEVELS: [&str; 4] = ["manifest", "index", "manifest-descriptor", "index-descriptor"];
        let whole = Self::read(value)?;
        let Some((levels, key)) = whole.key.split_once(':') else { return Ok(vec![whole]) };
        let at_level = |level: &str| {
            let (level, platform) =
                match level.strip_suffix(']').and_then(|level| level.split_once('[')) {
                    Some((level, platform)) => (level, Some(Platform::parse(platform)?)),
                    None => (level, None),
                };
            let level = choice(&level.into(), &LEVELS.map(|level| (level, level)))?;
            Ok(Self {
                level: Some(level.to_owned()),
                platform,
                key: key.to_owned(),
                value: whole.value.clone(),
            })
        };
        levels.split(',').map(at_level).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ulimit {
    pub name: String,
    pub soft: i64,
    pub hard: i64,
}

impl Field for Ulimit {
    fn read(value: &Value) -> Parsed<Self> {
        const NAMES: [&str; 15] = [
            "core",
            "cpu",
            "data",
            "fsize",
            "locks",
            "memlock",
            "msgqueue",
            "nice",
            "nofile",
            "nproc",
            "rss",
            "rtprio",
            "rttime",
            "sigpending",
            "stack",
        ];
        let text = value.to_text()?;
        let malformed =
            || Problem::invalid(format!("`{text}` is not `NAME=SOFT` or `NAME=SOFT:HARD`"));
        let (name, limits) = text.split_once('=').ok_or_else(malformed)?;
        if !NAMES.contains(&name) {
            return Err(
                Problem::invalid(format!("there is no limit `{name}`")).suggest(name, NAMES)
            );
        }
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        let (soft, hard) = soft.parse().ok().zip(hard.parse().ok()).ok_or_else(malformed)?;
        if hard != -1 && (soft == -1 || soft > hard) {
            return Err(Problem::invalid(format!(
                "in `{text}`, the soft limit is above the hard one"
            )));
        }
        Ok(Self { name: name.to_owned(), soft, hard })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Resources {
    pub memory: Option<Bytes>,
    /// -1 for no limit.
    pub memory_swap: Option<i64>,
    pub cpu_shares: Option<i64>,
    pub cpu_period: Option<i64>,
    pub cpu_quota: Option<i64>,
    pub cpuset_cpus: Option<String>,
    pub cpuset_mems: Option<String>,
}

impl Field for Resources {
    const FORM: Form = Form::Map;

    /// Unknown keys are left out, as buildx leaves them.
    fn canonical(value: &Value) -> Parsed {
        let mut known = Entries::new();
        for (key, value) in entries(value)?.iter().filter(|(_, value)| !value.is_null()) {
            let value = match &**key {
                "memory" | "memory-swap" | "cpuset-cpus" | "cpuset-mems" => {
                    String::canonical(value)
                }
                "cpu-shares" | "cpu-period" | "cpu-quota" => value.to_integer().map(Value::from),
                _ => continue,
            };
            known.insert(key.clone(), value.map_err(within(key))?);
        }
        Ok(Value::object(known))
    }

    fn read(value: &Value) -> Parsed<Self> {
        let entries = entries(value)?;
        let integer = |key| entries.get(key).map(Value::to_integer).transpose();
        let text = |key| entries.get(key).map(String::read).transpose();
        let swap = |value: &Value| {
            if value.as_str() == Some("-1") {
                Ok(-1)
            } else {
                Bytes::read(value).map(|bytes| bytes as i64)
            }
        };
        Ok(Self {
            memory: entries.get("memory").map(Bytes::read).transpose()?,
            memory_swap: entries.get("memory-swap").map(swap).transpose()?,
            cpu_shares: integer("cpu-shares")?,
            cpu_period: integer("cpu-period")?,
            cpu_quota: integer("cpu-quota")?,
            cpuset_cpus: text("cpuset-cpus")?,
            cpuset_mems: text("cpuset-mems")?,
        })
    }

    fn unset() -> Option<Self> {
        Some(Self::default())
    }

    fn blank() -> Value {
        Value::NULL
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Call {
    /// `lint` (also for `check`), `outline`, `targets` or another method of the frontend.
    pub name: String,
    pub format: Option<String>,
    pub ignore_status: bool,
}

impl Call {
    /// Reads such as `check,format=json`. A build is no call.
    pub(in crate::bakefile) fn parse(text: &str) -> Parsed<Option<Self>> {
        if text.is_empty() {
            return Ok(None);
        }
        let mut call = Self::default();
        for field in csv_fields(text)? {
            match field.split_once('=') {
                Some(("format", format)) => call.format = Some(format.to_owned()),
                Some(("ignorestatus", ignore)) => call.ignore_status = parse_bool(ignore)?,
                None if call.name.is_empty() => {
                    call.name = if field == "check" { "lint".into() } else { field }
                }
                _ => {
                    let problem =
                        Problem::invalid(format!("`{field}` has no meaning in the call `{text}`"));
                    return Err(
                        problem.hint("write a method, then `format=json` or `ignorestatus=true`")
                    );
                }
            }
        }
        Ok((call.name != "build").then_some(call))
    }
}

impl Field for Call {
    /// The name is empty for a build.
    fn read(value: &Value) -> Parsed<Self> {
        Ok(Self::parse(&value.to_text()?)?.unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Policy {
    pub files: Vec<String>,
    pub reset: bool,
    pub disabled: bool,
    pub strict: Option<bool>,
    pub log_level: Option<String>,
}

impl Policy {
    pub(in crate::bakefile) fn parse(text: &str) -> Parsed<Self> {
        Self::from_pairs(csv_pairs(text)?)
    }

    fn from_pairs(pairs: Vec<(String, String)>) -> Parsed<Self> {
        const LEVELS: [&str; 7] = ["panic", "fatal", "error", "warning", "info", "debug", "trace"];
        let mut policy = Self::default();
        for (key, value) in pairs {
            match key.trim().to_lowercase().as_str() {
                "filename" if !value.is_empty() => policy.files.push(value),
                "reset" => policy.reset = parse_bool(&value)?,
                "disabled" => policy.disabled = parse_bool(&value)?,
                "strict" => policy.strict = Some(parse_bool(&value)?),
                "log-level" => {
                    let levels =
                        [&LEVELS.map(|level| (level, level))[..], &[("warn", "warning")]].concat();
                    policy.log_level =
                        Some(choice(&value.to_lowercase().into(), &levels)?.to_owned());
                }
                _ => {
                    return Err(Problem::invalid(format!(
                        "`{key}={value}` is not an option of a policy"
                    )));
                }
            }
        }
        Ok(policy)
    }

    /// buildx prints policies under the names of its own fields.
    pub(super) fn printed(policies: &Value) -> Value {
        let object = |fields: Vec<(&str, Value)>| {
            Value::object(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
        };
        let file = |name: String| object(vec![("Filename", name.into()), ("Data", Value::NULL)]);
        let printed = |policy: Self| {
            let files: Vec<Value> = policy.files.into_iter().map(file).collect();
            object(vec![
                ("Files", if files.is_empty() { Value::NULL } else { Value::tuple(files) }),
                ("Reset", policy.reset.into()),
                ("Disabled", policy.disabled.into()),
                ("Strict", policy.strict.map_or(Value::NULL, Value::from)),
                ("LogLevel", policy.log_level.map_or(Value::NULL, Value::from)),
            ])
        };
        Value::tuple(
            Vec::<Self>::read(policies).unwrap_or_default().into_iter().map(printed).collect(),
        )
    }
}

impl Field for Policy {
    fn canonical(value: &Value) -> Parsed {
        as_written::<Self>(value)
    }

    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        unless_empty::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        if let Some(text) = value.as_str() {
            return Self::parse(text);
        }
        let options = std::collections::BTreeMap::<String, String>::read(value)?;
        Self::from_pairs(options.into_iter().filter(|(_, value)| !value.is_empty()).collect())
    }
}
