//! `vbake completions` and `vbake man`, both drawn from the definition of the command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::ui;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vbake completions bash > ~/.local/share/bash-completion/completions/vbake
  vbake completions fish > ~/.config/fish/completions/vbake.fish")]
pub struct Completions {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vbake man | man -l -
  vbake man ~/.local/share/man/man1")]
pub struct Man {
    /// Write a page for every command into this folder, instead of printing the main one
    folder: Option<PathBuf>,
}

pub fn completions(args: &Completions, mut command: clap::Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "vbake", &mut script);
    ui::print(script).map(|()| ExitCode::SUCCESS)
}

pub fn man(args: &Man, command: clap::Command) -> Result<ExitCode> {
    if let Some(folder) = &args.folder {
        fs_err::create_dir_all(folder)?;
        let written = clap_mangen::generate_to(command, folder);
        written.with_context(|| format!("cannot write to `{}`", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        ui::print(page)?;
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use crate::cli::Cli;

    fn check(command: &clap::Command) {
        let name = command.get_name();
        assert!(command.get_about().is_some(), "{name}");
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            assert!(argument.get_help().is_some(), "{name}: {}", argument.get_id());
        }
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  vbake ")).collect();
        assert!(!examples.is_empty(), "{name} has no example");
        for example in examples {
            // Two spaces come before a remark.
            let line = example.trim().split("  ").next().unwrap();
            let words = shlex::split(line.split(['|', '>', '&']).next().unwrap()).unwrap();
            if let Err(error) = Cli::command().try_get_matches_from(words) {
                panic!("{example}\n{error}");
            }
        }
        command.get_subcommands().filter(|command| !command.is_hide_set()).for_each(check);
    }

    #[test]
    fn every_command_explains_its_arguments_and_has_examples_that_parse() {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        check(&command);
    }
}
