//! What the commands print.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt::Display;
use std::io::{ErrorKind, Write, stdout};

/// Why a command failed, for a person, and its exit code.
pub struct CommandError {
    pub message: String,
    pub code: u8,
}

impl CommandError {
    /// `explain` and `audit` keep 1 for a difference.
    pub fn not_compared(why: impl Display) -> Self {
        Self { message: format!("could not compare: {}", printable(&why.to_string())), code: 3 }
    }
}

impl From<String> for CommandError {
    fn from(message: String) -> Self {
        Self { message, code: 1 }
    }
}

/// Unlike `print!`, it takes a reader that has gone, such as `head`, in its stride.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), String> {
    let mut out = stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

pub fn print_line(line: impl Display) -> Result<(), String> {
    print(format!("{line}\n"))
}

/// Keeps a key or a server's message from moving the cursor or starting a line of its own.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|each| if each.is_control() { each.escape_default().collect() } else { each.to_string() })
        .collect()
}

/// Aligned columns under a header, after an empty line. Without rows there is no table.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = std::iter::once(header.map(String::from)).chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).fold(0, usize::max));
    let lines = rows.iter().map(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("\n{}", line.trim_end())
    });
    lines.collect::<String>() + "\n"
}

pub fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

/// `1 key`, or `2 keys`.
pub fn counted(count: u64, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

/// A protobuf enum value as metrics and the status spell it: `TIER_L1` is `l1`.
pub fn label(enum_value: &str) -> String {
    enum_value.rsplit('_').next().unwrap_or_default().to_lowercase()
}

/// It draws on standard error, and only if that is a terminal.
pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}
