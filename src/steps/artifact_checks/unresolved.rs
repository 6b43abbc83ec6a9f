//! Tells the user which symbols are unresolved, and whether a mix of C++ ABIs is the cause.

use std::collections::BTreeMap;

use super::probe::{Torch, abi_name};
use crate::elf::demangle;
use crate::error::Problem;

const SYMBOLS_SHOWN: usize = 12;

/// The symbols that nothing has been seen to define, and the file that needs each.
pub type Missing<'n> = BTreeMap<String, &'n str>;

/// Lists what one of the files lacks, if any lacks anything.
pub fn explain(missing: &Missing, torch: &Torch) -> Option<Problem> {
    let (path, shown) = first_files_symbols(missing)?;
    let abi =
        shown.iter().find_map(|symbol| abi_of(symbol)).filter(|&abi| torch.cxx11_abi == Some(!abi));
    let count = shown.len();
    let (version, plural) = (&torch.version, if count == 1 { "" } else { "s" });
    let problem = Problem::failed(format!(
        "`{path}` has {count} unresolved symbol{plural} under torch {version}:\n{}",
        abridge(shown)
    ));
    Some(match abi.map(|abi| [abi, !abi].map(abi_name)) {
        Some([own, torchs]) => problem
            .hint(format!("C++ ABI mismatch: it was compiled with {own}, and torch with {torchs}")),
        None => problem.hint(
            "compile it against this image's torch and link every library that it calls, \
             or list what is missing on purpose in `unresolved`",
        ),
    })
}

/// One of the files, and its symbols, demangled.
pub fn first_files_symbols<'n>(missing: &Missing<'n>) -> Option<(&'n str, Vec<String>)> {
    let (_, &path) = missing.first_key_value()?;
    let own = missing.iter().filter(|(_, file)| **file == path);
    Some((path, own.map(|(symbol, _)| demangle(symbol)).collect()))
}

/// The first few, one on each line.
pub fn abridge(mut symbols: Vec<String>) -> String {
    if symbols.len() > SYMBOLS_SHOWN {
        let more = symbols.drain(SYMBOLS_SHOWN..).count();
        symbols.push(format!("and {more} more"));
    }
    symbols.join("\n")
}

/// Whether a demangled symbol shows the C++11 ABI or the old one, if it shows either.
fn abi_of(symbol: &str) -> Option<bool> {
    if symbol.contains("__cxx11") || symbol.contains("[abi:cxx11]") {
        return Some(true);
    }
    let names_old_string = symbol
        .split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)))
        .any(|name| matches!(name, "std::string" | "std::basic_string"));
    names_old_string.then_some(false)
}
