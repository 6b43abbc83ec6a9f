//! `du` and `prune`: the layers that a builder's daemons keep.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Builders, Flag, Timeout, format, inspect};
use crate::cli::flags::as_in_buildx;
use crate::cli::plugin::config;
use crate::engine::buildkit::{Client, PruneRequest, UsageRecord};
use crate::error::Problem;
use crate::{ui, units};

const TABLE: &str = "table {{.ID}}\t{{.Reclaimable}}\t{{.Size}}\t{{.LastUsedAt}}";

#[derive(clap::Args)]
#[command(
    mut_args(as_in_buildx),
    after_help = "Example:\n  vbake du --filter type=exec.cachemount"
)]
pub struct Usage {
    #[command(flatten)]
    pub(super) flag: Flag,
    /// Only the records that match, such as `type=regular` or `description~=apt`
    #[arg(long, value_name = "KEY=VALUE")]
    filter: Vec<String>,
    /// `table`, `pretty`, `json`, or a Go template over the fields of the JSON
    #[arg(long)]
    format: Option<String>,
    #[arg(from_global)]
    verbose: u8,
    #[command(flatten)]
    timeout: Timeout,
}

#[derive(clap::Args)]
#[command(mut_args(as_in_buildx), after_help = "Example:\n  vbake prune -f --filter until=72h")]
pub struct Prune {
    #[command(flatten)]
    pub(super) flag: Flag,
    /// Also frontends, and layers that images share
    #[arg(short, long)]
    all: bool,
    /// Only the records that match, such as `until=24h` or `type=exec.cachemount`
    #[arg(long, value_name = "KEY=VALUE")]
    filter: Vec<String>,
    /// Keep at least this much
    #[arg(long, alias = "keep-storage", value_name = "SIZE", value_parser = units::parse_size)]
    reserved_space: Option<u64>,
    /// Keep at most this much
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    max_used_space: Option<u64>,
    /// Stop when the disk has this much free
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    min_free_space: Option<u64>,
    #[arg(from_global)]
    verbose: u8,
    /// Ask nothing
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    timeout: Timeout,
}

impl Usage {
    pub(super) async fn run(&self, builders: &Builders<'_>) -> Result<()> {
        let filter = Filter::parse(&self.filter)?;
        let clients = running_clients(&self.flag, &self.timeout, builders).await?;
        let usage = clients.iter().map(|client| client.disk_usage(filter.fields.clone()));
        let mut records = try_join_all(usage).await?.concat();
        records.retain(|record| {
            filter.unused_for.is_zero()
                || unused_for(record).is_none_or(|it| it > filter.unused_for)
        });
        records.sort_by_key(|record| std::cmp::Reverse(record.size));
        let format = self.format.as_deref().unwrap_or(if self.verbose > 0 { "pretty" } else { "" });
        ui::print(render(format, &records)?)?;
        if !self.filter.is_empty() || !matches!(format, "" | "table" | "pretty") {
            return Ok(());
        }
        let size_of = |wanted: fn(&&UsageRecord) -> bool| total(records.iter().filter(wanted));
        if records.iter().any(|record| record.shared) {
            let (shared, private) = (size_of(|it| it.shared), size_of(|it| !it.shared));
            ui::print(format!("Shared:\t\t{shared}\nPrivate:\t{private}\n"))?;
        }
        let (reclaimable, all) = (size_of(|record| !record.in_use), total(&records));
        ui::print(format!("Reclaimable:\t{reclaimable}\nTotal:\t\t{all}\n"))
    }
}

impl Prune {
    pub(super) async fn run(&self, builders: &Builders<'_>) -> Result<()> {
        let standing = config::list(builders.environment, "pruneFilters")?;
        let filter = Filter::parse(&[&self.filter[..], &standing].concat())?;
        let what = if self.all { "all" } else { "the unused part" };
        if !self.force && !ui::confirm(&format!("Remove {what} of the build cache?"))? {
            return Ok(());
        }
        let bytes = |size: Option<u64>| size.unwrap_or(0) as i64;
        let request = PruneRequest {
            filter: filter.fields,
            all: self.all,
            keep_duration: filter.unused_for.as_nanos().try_into().unwrap_or(i64::MAX),
            reserved_space: bytes(self.reserved_space),
            max_used_space: bytes(self.max_used_space),
            min_free_space: bytes(self.min_free_space),
        };
        let clients = running_clients(&self.flag, &self.timeout, builders).await?;
        // An older daemon would pass over these two limits, and remove everything.
        for client in clients.iter().filter(|_| request.max_used_space + request.min_free_space > 0)
        {
            if !client.features().await?.has("gc.freespacefilter") {
                let message =
                    format!("{} has no --max-used-space or --min-free-space", client.name());
                let hint = "they take BuildKit 0.17 or later; use --reserved-space";
                return Err(Problem::failed(message).hint(hint).into());
            }
        }
        let pruning = clients.iter().map(|client| client.prune(request.clone()));
        let removed = try_join_all(pruning).await?.concat();
        if !removed.is_empty() {
            ui::print(render(if self.verbose > 0 { "pretty" } else { "table" }, &removed)?)?;
        }
        ui::print(format!("Total:\t{}\n", total(&removed)))
    }
}

/// A node whose container was never made has no cache, and is not made for this.
async fn running_clients(
    flag: &Flag,
    timeout: &Timeout,
    builders: &Builders<'_>,
) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for node in builders.builder(flag.builder.as_deref())?.nodes {
        if node.status().await? != "inactive" {
            clients.push(Client::new(node, timeout.timeout));
        }
    }
    Ok(clients)
}

#[derive(Debug, Default, PartialEq)]
struct Filter {
    /// One expression in containerd's syntax, or none.
    fields: Vec<String>,
    unused_for: Duration,
}

impl Filter {
    fn parse(texts: &[String]) -> Result<Self, Problem> {
        let (mut terms, mut unused_for) = (Vec::new(), Duration::ZERO);
        for text in texts.iter().filter(|text| !text.is_empty()) {
            let malformed = || Problem::invalid(format!("the filter `{text}` is not KEY=VALUE"));
            let (key, value) = text.split_once('=').ok_or_else(malformed)?;
            let (key, value) = (key.trim().to_lowercase(), value.trim());
            match key.as_str() {
                "until" | "unused-for" => {
                    unused_for = unused_for.max(units::parse_duration(value)?)
                }
                "id" => terms.push(format!("id~={value}")),
                _ if key.ends_with(['!', '~']) => terms.push(format!("{key}={value}")),
                _ => terms.push(format!("{key}=={value}")),
            }
        }
        // The terms of one expression must all hold; of several expressions, any one.
        Ok(Self {
            fields: Vec::from_iter((!terms.is_empty()).then(|| terms.join(","))),
            unused_for,
        })
    }
}

fn render(format: &str, records: &[UsageRecord]) -> Result<String> {
    let format = if matches!(format, "" | "table") { TABLE } else { format };
    let rows =
        Vec::from_iter(records.iter().map(|record| row(record, format.starts_with("table"))));
    let labels = [
        ("ID", "ID", "ID"),
        ("Parents", "PARENTS", "Parents"),
        ("CreatedAt", "CREATED AT", "Created at"),
        ("Mutable", "MUTABLE", "Mutable"),
        ("Reclaimable", "RECLAIMABLE", "Reclaimable"),
        ("Shared", "SHARED", "Shared"),
        ("Size", "SIZE", "Size"),
        ("Description", "DESCRIPTION", "Description"),
        ("UsageCount", "USAGE COUNT", "Usage count"),
        ("LastUsedAt", "LAST ACCESSED", "Last used"),
        ("Type", "TYPE", "Type"),
    ];
    if format::is_json(format) {
        return format::json_lines(&rows);
    } else if format != "pretty" {
        let headings = labels.iter().map(|&(key, heading, _)| (key, heading));
        return format::render(format, &headings.collect(), &rows);
    }
    let in_full = |row: &Value| {
        let texts = labels.map(|(key, _, label)| (label, plain(&row[key])));
        inspect::fields("", &texts.each_ref().map(|(label, text)| (*label, &**text))) + "\n"
    };
    Ok(rows.iter().map(in_full).collect())
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        other => other.to_string(),
    }
}

/// In a table, a `*` marks the id of a mutable record and the size of a shared one.
fn row(record: &UsageRecord, is_table: bool) -> Value {
    let mark = |is_marked| if is_table && is_marked { "*" } else { "" };
    let created = record.created_at.and_then(|time| Timestamp::from_second(time.seconds).ok());
    json!({
        "ID": format!("{}{}", record.id, mark(record.mutable)),
        "Parents": record.parents,
        "CreatedAt": created.map(|time| time.strftime("%F %T +0000 UTC").to_string()),
        "Mutable": record.mutable,
        "Reclaimable": !record.in_use,
        "Shared": record.shared,
        "Size": total([record]) + mark(record.shared),
        "Description": record.description,
        "UsageCount": record.usage_count,
        "LastUsedAt": unused_for(record).map_or(String::new(), |it| units::duration(it) + " ago"),
        "Type": record.record_type,
    })
}

fn unused_for(record: &UsageRecord) -> Option<Duration> {
    let seconds = Timestamp::now().as_second() - record.last_used_at?.seconds;
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

/// As Docker writes a size, which scripts parse: decimal units, and four digits at most.
fn total<'a>(records: impl IntoIterator<Item = &'a UsageRecord>) -> String {
    let bytes: i64 = records.into_iter().map(|record| record.size.max(0)).sum();
    let digits = bytes.checked_ilog10().unwrap_or(0);
    let (power, decimals) = ((digits / 3).min(5), 3 - digits as usize % 3);
    let number = format!("{:.decimals$}", bytes as f64 / 1000f64.powi(power as i32));
    let unit = ["B", "kB", "MB", "GB", "TB", "PB"][power as usize];
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_written_as_docker_writes_them() {
        for (size, text) in [(0, "0B"), (100, "100B"), (4096, "4.096kB"), (120_049_999, "120MB")] {
            assert_eq!(total([&UsageRecord { size, ..Default::default() }]), text);
        }
    }

    #[test]
    fn all_filters_must_hold() {
        let texts = ["until=1h", "id=abc", "Type!=regular", "shared=true"].map(String::from);
        let fields = vec!["id~=abc,type!=regular,shared==true".to_owned()];
        let unused_for = Duration::from_secs(3600);
        assert_eq!(Filter::parse(&texts).unwrap(), Filter { fields, unused_for });
    }
}
