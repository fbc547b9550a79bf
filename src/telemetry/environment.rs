//! Reads the `OTEL_*` variables.

/// OpenTelemetry treats an empty variable as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A variable that names one of several choices, in any letter case.
pub fn choice(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_ascii_lowercase())
}
