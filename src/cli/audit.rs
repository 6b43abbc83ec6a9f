//! `vbake audit`: what a wheel or library holds, and whether it is what it says.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::exit_code;
use crate::error::Fault;
use crate::gpu::Target;
use crate::wheel::{self, Audit};
use crate::{ui, units};

/// Beyond this, only `--format json` lists them all.
const FAULTS_SHOWN: usize = 30;
const SYMBOLS_SHOWN: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "The exit code is 1 if any file has a fault.

Examples:
  vbake audit dist/*.whl
  vbake audit --json build/libops.so")]
pub struct Args {
    /// Wheels, libraries, programs, or files of GPU code
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to write the result; with `json`, one object for each file
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Short for `--format json`
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut is_sound = true;
    for (position, file) in args.files.iter().enumerate() {
        let audit = wheel::audit(file)?;
        is_sound &= audit.faults.is_empty();
        if args.json || args.format == Format::Json {
            ui::print(serde_json::to_string_pretty(&audit)? + "\n")?;
        } else {
            // Names inside the file are a stranger's, and must not steer the terminal.
            let text = describe(&audit).replace(|c: char| c.is_control() && c != '\n', "?");
            ui::print(if position == 0 { text } else { format!("\n{text}") })?;
        }
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { exit_code(Fault::Failed) })
}

fn describe(audit: &Audit) -> String {
    let mut text = format!("{} ({})\n", audit.file, units::size(audit.size));
    for (label, value) in facts(audit).into_iter().filter(|(_, value)| !value.is_empty()) {
        text += &format!("  {label:<9}{value}\n");
    }
    if !audit.variants.is_empty() {
        let rows = audit.variants.iter().map(|variant| {
            let abi =
                variant.cxx11_abi.map_or("", |is_cxx11| if is_cxx11 { "cxx11" } else { "old" });
            let abi = if variant.stable_abi { "stable" } else { abi };
            let torch = variant.torch.clone().unwrap_or_default();
            let (size, compressed) =
                (units::size(variant.size), units::size(variant.compressed_size));
            let gpu = target_sizes(variant.gpu.gfx.iter().chain(&variant.gpu.sm));
            vec![variant.name.clone(), torch, abi.into(), size, compressed, gpu]
        });
        text += "\n";
        text += &ui::table(&["VARIANT", "TORCH", "ABI", "SIZE", "COMPRESSED", "GPU"], rows);
    }
    text += &torch_abi_use(audit);
    text += "\n";
    text.extend(audit.notes.iter().map(|note| format!("note: {note}\n")));
    text.extend(audit.faults.iter().take(FAULTS_SHOWN).map(|fault| format!("fault: {fault}\n")));
    text + &match audit.faults.len() {
        0 => "no faults\n".into(),
        1 => "1 fault\n".into(),
        count => format!("{count} faults\n"),
    }
}

/// For each library that calls torch, whether it keeps to the stable ABI, and what it uses beyond.
fn torch_abi_use(audit: &Audit) -> String {
    let shown = if audit.binaries.len() == 1 { usize::MAX } else { SYMBOLS_SHOWN };
    let mut text = String::new();
    for binary in audit.binaries.iter().filter(|binary| binary.abi.torch_stable_abi.is_some()) {
        let (path, symbols) = (&binary.path, &binary.abi.unstable_torch_symbols);
        text += &match symbols.len() {
            0 => format!("{path} uses only torch's stable ABI\n"),
            1 => format!("{path} uses 1 symbol outside torch's stable ABI:\n"),
            count => format!("{path} uses {count} symbols outside torch's stable ABI:\n"),
        };
        text.extend(symbols.iter().take(shown).map(|symbol| format!("  {symbol}\n")));
        if symbols.len() > shown {
            text += "  and more, which `--json` lists\n";
        }
    }
    if text.is_empty() { text } else { format!("\n{text}") }
}

fn facts(audit: &Audit) -> Vec<(&'static str, String)> {
    let verdict = |is_true| if is_true { "true" } else { "false" };
    let mut facts = Vec::new();
    if let Some(tag) = &audit.tag {
        let derived = tag.derived.as_ref().filter(|derived| **derived != tag.claimed);
        let derived =
            derived.map(|derived| format!("; vbake would derive {derived}")).unwrap_or_default();
        facts.push(("tag", format!("{} is {}{derived}", tag.claimed, verdict(tag.is_true))));
        facts.push(("RECORD", verdict(audit.record_is_true == Some(true)).into()));
        facts.push(("requires", audit.requires_torch.join(" | ")));
        facts.push(("binaries", audit.binaries.len().to_string()));
    } else if let [binary] = &audit.binaries[..] {
        facts.push(("machine", binary.machine.unwrap_or_default().into()));
        facts.push(("soname", binary.soname.clone().unwrap_or_default()));
        facts.push(("runpath", binary.runpath.join(":")));
    }
    facts.push(("needs", audit.needed.join(" ")));
    facts.push(("gfx", target_sizes(&audit.gpu.gfx)));
    facts.push(("sm", target_sizes(&audit.gpu.sm)));
    facts
}

fn target_sizes<'a>(sizes: impl IntoIterator<Item = (&'a Target, &'a u64)>) -> String {
    let each = sizes.into_iter().map(|(target, &size)| format!("{target} ({})", units::size(size)));
    each.collect::<Vec<_>>().join(", ")
}
