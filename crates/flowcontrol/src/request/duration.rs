//! Go's duration syntax, such as `1m30.5s`.

use std::time::Duration;

/// `None` where Go reports an error. A negative duration, which the server ignores as it does zero, becomes zero.
pub(super) fn parse(text: &str) -> Option<Duration> {
    let negative = text.starts_with('-');
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0u64;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !in_number(c))?);
        let unit;
        (unit, rest) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        total = total.checked_add(nanoseconds(number, unit)?)?;
        if rest.is_empty() {
            let fits = total <= i64::MAX as u64 + u64::from(negative);
            return fits.then(|| Duration::from_nanos(if negative { 0 } else { total }));
        }
    }
}

fn nanoseconds(number: &str, unit: &str) -> Option<u64> {
    let unit: u64 = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
    let whole: u64 = if whole.is_empty() && fraction.len() > 1 { 0 } else { whole.parse().ok()? };
    let fraction: f64 = if fraction.len() > 1 { fraction.parse().ok()? } else { 0.0 };
    whole.checked_mul(unit)?.checked_add((fraction * unit as f64) as u64)
}
