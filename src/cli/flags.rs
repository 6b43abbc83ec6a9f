//! The forms that buildx's flag parser accepts, and clap's does not by default.

use std::any::TypeId;
use std::path::PathBuf;

use clap::Arg;
use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::bakefile::parse_bool;

/// Lets a switch have a value, as in `--push=1`, and any other value start with a hyphen.
pub fn as_in_buildx(flag: Arg) -> Arg {
    if flag.is_positional() || !flag.get_action().takes_values() && !is_switch(&flag) {
        flag
    } else if is_switch(&flag) {
        let flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true");
        flag.value_name("BOOL").value_parser(parse_bool).hide_possible_values(true)
    } else {
        flag.allow_hyphen_values(true)
    }
}

fn is_switch(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == TypeId::of::<bool>()
}

/// Reads the name of a file to write, for which empty means none: see [`non_empty`].
pub fn path_or_empty() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

pub fn non_empty(path: &Option<PathBuf>) -> Option<&PathBuf> {
    path.as_ref().filter(|path| !path.as_os_str().is_empty())
}
