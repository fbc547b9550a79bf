//! An HTTP/1.1 client that keeps its connection, and sends paths and headers as they are given.

use cachegate::socket::Socket;
use std::collections::BTreeMap;
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub struct Http1(BufReader<Box<dyn Socket>>);

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl HttpReply {
    /// Empty if it has none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Of a problem.
    pub fn reason(&self) -> String {
        assert_eq!(
            [self.header("content-type"), self.header("cache-control")],
            ["application/problem+json", "no-store"]
        );
        serde_json::from_str::<serde_json::Value>(&self.body).unwrap()["reason"].as_str().unwrap().into()
    }
}

impl Http1 {
    pub async fn try_connect(port: u16) -> io::Result<Self> {
        Ok(Self::over(Box::new(TcpStream::connect(("127.0.0.1", port)).await?)))
    }

    pub fn over(socket: Box<dyn Socket>) -> Self {
        Self(BufReader::new(socket))
    }

    /// `line` is a method and a path. `headers` are whole lines, among which a `Host` replaces the usual one.
    pub async fn send(&mut self, line: &str, headers: &[&str]) -> io::Result<()> {
        let host =
            (!headers.iter().any(|header| header.to_lowercase().starts_with("host:"))).then_some("Host: localhost");
        let headers: String = headers.iter().copied().chain(host).flat_map(|header| [header, "\r\n"]).collect();
        self.0.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n").as_bytes()).await?;
        self.0.flush().await
    }

    pub async fn try_call(&mut self, line: &str, headers: &[&str]) -> io::Result<HttpReply> {
        self.send(line, headers).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
        let mut reply = HttpReply { status, headers, body: String::new() };
        let length = if line.starts_with("HEAD") { 0 } else { reply.header("content-length").parse().unwrap_or(0) };
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await?;
        reply.body = String::from_utf8(body).unwrap();
        Ok(reply)
    }

    pub async fn call(&mut self, line: &str, headers: &[&str]) -> HttpReply {
        self.try_call(line, headers).await.expect("a reply")
    }
}
