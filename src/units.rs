//! Sizes and durations, as users write and read them.

use std::time::Duration;

use crate::error::Problem;

/// Reads a size such as `512m` or `1.5GiB`. Units are binary, as they are for Docker.
pub fn parse_size(text: &str) -> Result<u64, Problem> {
    let invalid = || {
        Problem::invalid(format!("`{text}` is not a size"))
            .hint("write a number and a unit, such as `512m` or `2g`")
    };
    let (number, unit) = split_number(text.trim()).ok_or_else(invalid)?;
    let power = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        "p" | "pb" | "pib" => 5,
        _ => return Err(invalid()),
    };
    let bytes = number * 1024f64.powi(power);
    if bytes < i64::MAX as f64 { Ok(bytes as u64) } else { Err(invalid()) }
}

/// Reads a duration such as `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Problem> {
    let duration = text.trim().parse::<jiff::SignedDuration>().ok();
    duration.and_then(|duration| duration.try_into().ok()).ok_or_else(|| {
        Problem::invalid(format!("`{text}` is not a duration"))
            .hint("write numbers with units, such as `90s`, `2h` or `1h30m`")
    })
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, &text[end..]))
}

/// A size for reading, such as `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    let mut scaled = bytes as f64;
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if scaled < 1024.0 {
            break;
        }
        scaled /= 1024.0;
        unit = larger;
    }
    if unit == "B" { format!("{bytes} B") } else { format!("{scaled:.1} {unit}") }
}

/// A duration for reading, such as `4.2s`, `3m05s` or `1h20m`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        assert_eq!(parse_size("1g").unwrap(), 1 << 30);
        assert_eq!(parse_size("1.5 MiB").unwrap(), 3 << 19);
        assert_eq!(parse_size("100").unwrap(), 100);
        for bad in ["", "g", "-1g", "1x", "1e9", "99999999p"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
        assert_eq!(size(1023), "1023 B");
        assert_eq!(size(3 << 19), "1.5 MiB");
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1h30m").unwrap(), Duration::from_secs(5400));
        assert_eq!(parse_duration("250ms").unwrap(), Duration::from_millis(250));
        for bad in ["", "10", "-5s", "soon"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
        assert_eq!(duration(Duration::from_secs(185)), "3m05s");
    }
}
