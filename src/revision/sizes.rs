//! Numbers of bytes, as people write them.

const BINARY_UNITS: [(&str, u64); 4] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

/// Reads a size such as `32MiB`, `32Mi`, `1.5 GB` or `4096`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let refusal = || format!("{text:?} is not a size; write it like 32MiB, 25MB or 4096");
    let number = text.trim().trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = text.trim()[number.len()..].to_ascii_lowercase();
    let factor: u64 = match unit.strip_suffix('b').unwrap_or(&unit) {
        "" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "t" => 1_000_000_000_000,
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        "ti" => 1 << 40,
        _ => return Err(refusal()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| refusal())? * factor as f64;
    if (0.0..u64::MAX as f64).contains(&bytes) { Ok(bytes.round() as u64) } else { Err(refusal()) }
}

/// Writes a size exactly, in the largest unit that divides it.
pub fn format_size(bytes: u64) -> String {
    let units = BINARY_UNITS.into_iter().chain([("GB", 1_000_000_000), ("MB", 1_000_000)]);
    let fitting = units.filter(|(_, factor)| bytes > 0 && bytes.is_multiple_of(*factor));
    let (unit, factor) = fitting.max_by_key(|(_, factor)| *factor).unwrap_or(("bytes", 1));
    format!("{} {unit}", bytes / factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for (text, bytes, written) in [
            ("32MiB", 32 << 20, "32 MiB"),
            ("32Mi", 32 << 20, "32 MiB"),
            (" 1.5 gib", 3 << 29, "1536 MiB"),
            ("25MB", 25_000_000, "25 MB"),
            ("100", 100, "100 bytes"),
        ] {
            assert_eq!((parse_size(text), format_size(bytes).as_str()), (Ok(bytes), written));
        }
        for text in ["", "MiB", "-1", "inf", "1 parsec", "99999999999TiB", "１"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
