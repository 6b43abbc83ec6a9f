//! Timestamps in RFC 3339, which keep their offset from UTC.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::Parameter::{Any, Num, Text};
use super::{Arguments, Evaluated, Function, function, refuse};
use crate::hcl::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("timestamp", &[], |_| {
        Ok(rfc3339(&Timestamp::now().to_zoned_datetime(TimeZone::UTC)).into())
    }),
    function("timeadd", &[Text, Text], timeadd),
    function("formatdate", &[Text, Text], |a| format(a.text(0), &parse(a.text(1))?)),
    function("formattimestamp", &[Text, Any], formattimestamp),
    function("unixtimestampparse", &[Num], unixtimestampparse),
];

fn parse(text: &str) -> Evaluated<ZonedDateTime> {
    let fits = |text: &str, shape: &str| {
        let fit =
            |(c, wanted): (u8, u8)| if wanted == b'0' { c.is_ascii_digit() } else { c == wanted };
        text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fit)
    };
    let read = || {
        let (civil, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
        let whole = civil.split('.').next().filter(|whole| fits(whole, "0000-00-00T00:00:00"))?;
        let strict = !whole.ends_with("60")
            && (zone == "Z" || fits(&zone[1..], "00:00") && &zone[1..3] < "24");
        let pieces = jiff::fmt::temporal::Pieces::parse(text).ok().filter(|_| strict)?;
        let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
        pieces.date().to_datetime(pieces.time()?).to_zoned_datetime(TimeZone::fixed(offset)).ok()
    };
    read().map_or_else(
        || refuse(format!("{text:?} is not a timestamp such as `2024-01-31T12:00:00Z`")),
        Ok,
    )
}

fn from_unix(seconds: &Value) -> Evaluated<ZonedDateTime> {
    let time = Timestamp::from_second(seconds.to_integer()?)
        .or_else(|_| refuse("the time is out of range"))?;
    Ok(time.to_zoned_datetime(TimeZone::UTC))
}

fn rfc3339(time: &ZonedDateTime) -> String {
    let pattern =
        if time.offset() == Offset::UTC { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%:z" };
    time.strftime(pattern).to_string()
}

fn timeadd(arguments: &Arguments) -> Evaluated {
    let Some(duration) = parse_duration(arguments.text(1)) else {
        return refuse(format!("{:?} is not a duration such as `1h30m`", arguments.text(1)));
    };
    match parse(arguments.text(0))?.checked_add(duration) {
        Ok(later) => Ok(rfc3339(&later).into()),
        Err(_) => refuse("the time is out of range"),
    }
}

/// Go's durations: a sign, then numbers with units from `ns` to `h`, in any order.
fn parse_duration(text: &str) -> Option<SignedDuration> {
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest =
        Some(text.strip_prefix(['+', '-']).unwrap_or(text)).filter(|rest| !rest.is_empty())?;
    let mut nanoseconds = 0i64;
    while !rest.is_empty() && text.trim_start_matches(['+', '-']) != "0" {
        let (number, after) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, after) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 6e10,
            "h" => 3.6e12,
            _ => return None,
        };
        let part = Some((number.parse::<f64>().ok()? * scale).round())
            .filter(|part| *part < i64::MAX as f64)?;
        (nanoseconds, rest) = (nanoseconds.checked_add(part as i64)?, after);
    }
    Some(SignedDuration::from_nanos(if text.starts_with('-') { -nanoseconds } else { nanoseconds }))
}

fn formattimestamp(arguments: &Arguments) -> Evaluated {
    let time = match &arguments[1] {
        Value::String(text) => parse(text)?,
        seconds @ Value::Number(_) => from_unix(seconds)?,
        other => return Err(other.mismatch("a timestamp or a number of seconds")),
    };
    match arguments.text(0) {
        "X" => Ok(time.timestamp().as_second().to_string().into()),
        pattern => format(pattern, &time),
    }
}

/// A run of one letter is a field, and text in single quotes is kept.
fn format(mut pattern: &str, time: &ZonedDateTime) -> Evaluated {
    let mut text = String::new();
    let mut quoted = false;
    while let Some(c) = pattern.chars().next() {
        let mut length = c.len_utf8();
        if pattern.starts_with("''") {
            text.push('\'');
            length = 2;
        } else if c == '\'' {
            quoted = !quoted;
        } else if c.is_ascii_alphabetic() && !quoted {
            length = pattern.len() - pattern.trim_start_matches(c).len();
            text.push_str(&time.strftime(field(&pattern[..length], time)?).to_string());
        } else {
            text.push(c);
        }
        pattern = &pattern[length..];
    }
    if quoted { refuse("a `'` in the format is not closed") } else { Ok(text.into()) }
}

/// The `strftime` pattern of a field.
fn field(letters: &str, time: &ZonedDateTime) -> Evaluated<&'static str> {
    let utc = time.offset() == Offset::UTC;
    Ok(match letters {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "Z" if utc => "Z",
        "ZZZ" if utc => "UTC",
        "Z" | "ZZZZZ" => "%:z",
        "ZZZ" | "ZZZZ" => "%z",
        _ => {
            return refuse(format!(
                "`{letters}` is not a field of a date; put text in single quotes"
            ));
        }
    })
}

fn unixtimestampparse(arguments: &Arguments) -> Evaluated {
    let time = from_unix(&arguments[0])?;
    let week = time.date().iso_week_date();
    let numbers: [(&str, i64); 10] = [
        ("year", time.year().into()),
        ("year_day", time.day_of_year().into()),
        ("month", time.month().into()),
        ("day", time.day().into()),
        ("weekday", time.weekday().to_sunday_zero_offset().into()),
        ("hour", time.hour().into()),
        ("minute", time.minute().into()),
        ("second", time.second().into()),
        ("iso_year", week.year().into()),
        ("iso_week", week.week().into()),
    ];
    let texts = [
        ("month_name", time.strftime("%B").to_string()),
        ("weekday_name", time.strftime("%A").to_string()),
        ("rfc3339", rfc3339(&time)),
    ];
    let numbers = numbers.into_iter().map(|(name, number)| (name.into(), number.into()));
    Ok(Value::object(numbers.chain(texts.map(|(name, text)| (name.into(), text.into()))).collect()))
}
