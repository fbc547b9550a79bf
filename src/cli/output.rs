//! Standard output.

use std::io::{ErrorKind, Write, stdout};

/// Unlike `print!`, it takes a reader that has gone, such as `head`, in its stride.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), String> {
    let mut out = stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}
