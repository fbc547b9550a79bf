//! One value's text to its meaning.

use super::problems::suggest;
use super::spec::Scalar;
use bytesize::ByteSize;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::time::Duration;

pub const NAME_RULE: &str = "1 to 100 ASCII letters, digits, `_`, `-` or `.`, not starting with `.`";

/// Whether this may name a namespace, an origin or a client.
pub fn is_name(text: &str) -> bool {
    (1..=100).contains(&text.len())
        && !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    if text.split(|letter: char| !letter.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months; write `m` for minutes, or `d` for days");
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "expected a duration with its unit, such as 250ms, 30s, 5m or 1h 30m")
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<ByteSize>().map(|size| size.0).map_err(|_| "expected a size such as 512KiB, 256MiB or 1GB")
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse::<f64>().map(|percent| percent / 100.0),
        None => text.parse(),
    };
    share.map_err(|_| "expected a share such as 10% or 0.1")
}

fn parse_int(text: &str) -> Result<i128, &'static str> {
    let digits = text.replace('_', "");
    // Helm writes a million as 1e+06, and other generators write 16 as 16.0.
    let whole_float = || {
        let float = digits.parse::<f64>().ok().filter(|_| digits.contains(['e', 'E']) || digits.ends_with(".0"))?;
        (float.fract() == 0.0 && float.abs() < 2f64.powi(53)).then_some(float as i128)
    };
    digits.parse().ok().or_else(whole_float).ok_or("expected a whole number, in plain digits")
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.to_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse();
    address.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:50051 or 0.0.0.0:50051")
}

fn within<T: PartialOrd>(
    parse: fn(&str) -> Result<T, &'static str>,
    text: &str,
    least: &str,
    most: &str,
) -> Result<T, String> {
    let value = parse(text)?;
    if (parse(least)?..=parse(most)?).contains(&value) {
        Ok(value)
    } else {
        Err(format!("must be from {least} to {most}"))
    }
}

impl Scalar {
    /// The value, in the form from which its Rust type deserializes.
    pub fn parse(self, written: &str) -> Result<Value, String> {
        let text = written.trim();
        Ok(match self {
            Self::Verbatim => json!(written),
            _ if text.is_empty() => return Err("is empty".into()),
            Self::Text => json!(text),
            Self::Name if is_name(text) => json!(text),
            Self::Name => return Err(format!("a name is {NAME_RULE}")),
            Self::Bool => match text.to_lowercase().as_str() {
                "true" | "yes" | "on" => json!(true),
                "false" | "no" | "off" => json!(false),
                _ => return Err("expected true or false".into()),
            },
            Self::Int(least, most) => json!(within(parse_int, text, &least.to_string(), &most.to_string())?),
            Self::Duration(least, most) => json!(within(parse_duration, text, least, most)?),
            Self::Size(least, most) => json!(within(parse_size, text, least, most)?),
            Self::Share(least, most) => json!(within(parse_share, text, least, most)?),
            Self::Address => json!(parse_address(text)?),
            Self::Choice(words) => match words.iter().find(|word| word.eq_ignore_ascii_case(text)) {
                Some(word) => json!(word),
                None => return Err(format!("unknown value; {}", suggest(text, words))),
            },
        })
    }
}
