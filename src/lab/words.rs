//! Number formatting for reports.

/// Formats `number` with thousands separators.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Formats `number` with three significant digits, or with all of its integer digits.
pub fn rounded(number: f64) -> String {
    match number {
        0.0 => "0".into(),
        _ if number.abs() < 1e-9 => format!("{number:.2e}"),
        999.5.. => count(number.round() as u64),
        _ => format!(
            "{number:.*}",
            (2.0 - (number.abs() * 1.0005).log10().floor()).clamp(0.0, 12.0) as usize
        ),
    }
}

/// The number, and the noun with an `s` unless the number is 1.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}
