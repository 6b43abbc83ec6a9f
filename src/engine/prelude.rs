//! Shell functions for the scripts that vbake runs in containers, and what they print.

/// Goes before a script. Except for `kill_tagged`, it uses only built-in commands.
pub const PRELUDE: &str = include_str!("prelude.sh");

/// What `report_ready` prints.
#[derive(Clone, Copy, Default)]
pub struct StartupReport {
    pub owner: (u32, u32),
    pub oom_kills: u32,
}

impl StartupReport {
    /// The startup report in `printed`, once its line is complete.
    pub fn find(printed: &str) -> Option<Self> {
        let (line, _) = printed.split_once("vbake-ready ")?.1.split_once('\n')?;
        let mut numbers = line.split(' ').map(|number| number.parse().ok());
        Some(Self { owner: (numbers.next()??, numbers.next()??), oom_kills: numbers.next()?? })
    }
}
