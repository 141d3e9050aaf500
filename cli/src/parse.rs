//! Reads arguments as people type and paste them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use onceward::{Key, KeyPolicy, Rate};

pub(crate) const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
const NOT_AN_ID: &str =
    "it must be a number from the ID column; `list --provider-key KEY` finds the one for a key";

/// A script or a list that was saved on Windows leaves a carriage return on each line.
pub(crate) fn without_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}

/// A tenant, consumer, queue or schema. None can hold a control code, so those around it are dropped.
pub(crate) fn name<T: FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim_matches(char::is_control).parse()
}

/// A name that is stored as typed, and that no lookup can show to be mistyped.
pub(crate) fn new_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim_matches(is_invisible);
    if name.is_empty() {
        return Err("it must not be empty");
    }
    if name.starts_with(QUOTES) || name.ends_with(QUOTES) {
        return Err("write it without quotes");
    }
    Ok(name.to_owned())
}

pub(crate) fn path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    without_line_end(text).parse()
}

/// An idempotency key, under the widest policy since the service may use any. Invisible characters
/// around it are dropped, except plain spaces, which a key can hold.
pub(crate) fn key(text: &str) -> onceward::Result<Key> {
    KeyPolicy::WIDE.parse(text.trim_matches(|c| c != ' ' && is_invisible(c)))
}

pub(crate) fn is_invisible(c: char) -> bool {
    c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
}

/// Without the spaces and quotes around it.
pub(crate) fn bare(text: &str) -> &str {
    text.trim_matches(|c| is_invisible(c) || QUOTES.contains(&c))
}

/// In any letter case, so `10M` is ten minutes and not ten months.
pub(crate) fn period(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&bare(text).to_lowercase())
}

/// A time with its offset, a date or a time in UTC, or a period before now.
pub(crate) fn time(text: &str) -> Result<SystemTime, &'static str> {
    let text = bare(text).to_lowercase();
    let in_utc = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse()?);
    let at = text.parse::<jiff::Timestamp>().or_else(|_| in_utc());
    let ago = || period(text.trim_end_matches("ago")).ok();
    let time = at.ok().and_then(|at| at.try_into().ok());
    time.or_else(|| Some(SystemTime::now().checked_sub(ago()?).unwrap_or(UNIX_EPOCH)))
        .ok_or("write a time such as 2026-05-01T14:00Z, or how long ago, such as 90m")
}

/// A host and a port. A port alone is on loopback.
pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = bare(text);
    let address = match text.trim_start_matches(':').parse() {
        Ok(port) => Some((std::net::Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.to_socket_addrs().ok().and_then(|mut found| found.next()),
    };
    address.ok_or("write a host and a port, such as 127.0.0.1:7410")
}

pub(crate) fn count(text: &str) -> Result<u32, &'static str> {
    bare(text).parse().map_err(|_| "it must be a whole number, with no separators")
}

/// A count, a slash or "per", and a unit or a period.
pub(crate) fn rate(text: &str) -> Result<Rate, &'static str> {
    let text = bare(text).to_lowercase();
    let read = |(attempts, unit): (&str, &str)| {
        let one = if unit.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        Some(Rate::new(count(attempts).ok()?, period(&format!("{one}{}", unit.trim())).ok()?))
    };
    let parts = text.split_once('/').or_else(|| text.split_once(" per "));
    parts.and_then(read).ok_or("write a whole number and a period, such as 10/s, 500/min or 1/2s")
}

pub(crate) fn row_id(text: &str) -> Result<i64, &'static str> {
    text.trim_matches(is_invisible).parse().map_err(|_| NOT_AN_ID)
}

/// The row ids in one argument, separated by commas, spaces or line breaks.
#[derive(Clone)]
pub(crate) struct RowIds {
    pub(crate) each: Vec<i64>,
    /// The single number that the parts would make, if they look like groups of digits, as in
    /// `1,234`.
    pub(crate) joined: Option<i64>,
    /// Whether a part has leading zeros, like the `001` of `9,001`. No list prints a row id so.
    pub(crate) has_padded_group: bool,
}

pub(crate) fn row_ids(text: &str) -> Result<RowIds, &'static str> {
    let text = text.trim_matches(is_invisible);
    let divides = |c| c == ',' || is_invisible(c);
    let parts: Vec<_> = text.split(divides).filter(|part| !part.is_empty()).collect();
    let (first, rest) = parts.split_first().ok_or(NOT_AN_ID)?;
    let is_grouped = !rest.is_empty()
        && first.len() <= 3
        && rest.iter().all(|part| part.len() == 3)
        && text.chars().filter(|c| divides(*c)).count() == rest.len()
        && !text.contains(char::is_control);
    Ok(RowIds {
        each: parts.iter().map(|part| row_id(part)).collect::<Result<_, _>>()?,
        joined: parts.concat().parse().ok().filter(|_| is_grouped),
        has_padded_group: parts.iter().any(|part| part.len() == 3 && part.starts_with('0')),
    })
}
