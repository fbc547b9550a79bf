//! A client of the Redis protocol that sends any bytes, and shows replies as they are.

use cachegate::socket::Socket;
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub struct Resp(BufReader<Box<dyn Socket>>);

/// A command as clients send it.
pub fn command(words: &[&str]) -> Vec<u8> {
    redis::Cmd::new().arg(words).get_packed_command()
}

impl Resp {
    pub async fn connect(port: u16) -> Self {
        Self::over(Box::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap()))
    }

    pub fn over(socket: Box<dyn Socket>) -> Self {
        Self(BufReader::new(socket))
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    /// Each element of the next reply: its line, or for a string `$` and its text. An array or a map comes first.
    pub async fn elements(&mut self) -> io::Result<Vec<String>> {
        let (mut elements, mut left) = (Vec::new(), 1);
        while left > 0 {
            let mut line = String::new();
            self.0.read_line(&mut line).await?;
            let line = line.strip_suffix("\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
            let count = line[1..].parse::<usize>().ok();
            match (&line[..1], count) {
                ("$", Some(length)) => {
                    let mut text = vec![0; length + 2];
                    self.0.read_exact(&mut text).await?;
                    elements.push(format!("${}", str::from_utf8(text.strip_suffix(b"\r\n").unwrap()).unwrap()));
                }
                _ => elements.push(line.into()),
            }
            left += count.unwrap_or(0) * "*%".find(&line[..1]).map_or(0, |kind| kind + 1);
            left -= 1;
        }
        Ok(elements)
    }

    /// The next reply's elements, with spaces between them.
    pub async fn reply(&mut self) -> String {
        self.elements().await.expect("a reply").join(" ")
    }

    /// The words of `line` are split at spaces.
    pub async fn call(&mut self, line: &str) -> String {
        self.pipeline(&[line]).await.remove(0)
    }

    /// Writes all before it reads.
    pub async fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<String> {
        let commands = lines.iter().flat_map(|line| command(&line.as_ref().split(' ').collect::<Vec<_>>()));
        self.send(&commands.collect::<Vec<_>>()).await.unwrap();
        let mut replies = Vec::new();
        for _ in lines {
            replies.push(self.reply().await);
        }
        replies
    }

    pub async fn is_closed(&mut self) -> bool {
        self.elements().await.is_err()
    }
}
