//! Parsers for counts and fractions in arguments.

/// A whole number such as 2500, 1e6 or 200k.
pub fn parse_count(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_lowercase().replace('_', "");
    let units = [("k", 1e3), ("m", 1e6), ("g", 1e9), ("b", 1e9), ("", 1.0)].into_iter();
    let mut numbers =
        units.filter_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    let is_whole =
        |number: &f64| (0.0..1e19).contains(number) && (number - number.round()).abs() < 1e-3;
    match numbers.next().filter(is_whole) {
        _ if text.len() > 1 && text.starts_with("00") => {
            Err("a comma starts the next value, so write a million as 1000000 or 1M")
        }
        number => number
            .map(|number| number.round() as u64)
            .ok_or("expected a whole number such as 5000, 200k or 1e6"),
    }
}

/// A number such as 0.25 or 25%.
pub fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let (number, divisor) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let fraction = number.trim().parse::<f64>().map(|number| number / divisor);
    fraction
        .ok()
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or("expected a fraction from 0 to 1, such as 0.25 or 25%")
}

/// A count that may also have commas between its thousands, where no list can be meant.
pub fn parse_grouped_count(text: &str) -> Result<u64, &'static str> {
    let digits = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count();
    match text.split(',').skip(1).all(|group| digits(group) == 3) {
        true => parse_count(&text.replace([',', ' '], "")),
        false => {
            Err("expected a whole number such as 5000, 1.5M or 1e6, with a point for a fraction")
        }
    }
}
