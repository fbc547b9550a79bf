//! A bare HTTP/2 client, for calls that a gRPC library would not make.

use super::gateway::Gateway;
use bytes::{BufMut, Bytes};
use cachegate::pb;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

pub struct Http2 {
    sender: SendRequest<Bytes>,
    pub connection: AbortOnDropHandle<Result<(), h2::Error>>,
}

impl Http2 {
    /// The gateway may send `window` bytes of each reply before the test has read any.
    pub async fn connect(gateway: &Gateway, window: u32) -> Self {
        let socket = TcpStream::connect(gateway.address()).await.unwrap();
        let mut builder = h2::client::Builder::new();
        let (sender, connection) = builder.initial_window_size(window).handshake(socket).await.unwrap();
        Self { sender, connection: AbortOnDropHandle::new(tokio::spawn(connection)) }
    }

    /// Sends the headers of a `CacheService` call. `None` once the connection is closed.
    pub async fn open(&self, method: &str, headers: &[(&str, &str)]) -> Option<(ResponseFuture, SendStream<Bytes>)> {
        let request = http::Request::post(format!("http://localhost/cachegate.v1.CacheService/{method}"));
        let headers = headers.iter().chain(&[("content-type", "application/grpc"), ("te", "trailers")]);
        let request = headers.fold(request, |request, (name, value)| request.header(*name, *value));
        self.sender.clone().ready().await.ok()?.send_request(request.body(()).unwrap(), false).ok()
    }

    pub async fn send(&self, method: &str, headers: &[(&str, &str)], body: Bytes) -> Option<ResponseFuture> {
        let (response, mut stream) = self.open(method, headers).await?;
        stream.send_data(body, true).ok().map(|()| response)
    }

    /// For a call that fails, whose status therefore comes with its headers.
    pub async fn call(&self, method: &str, headers: &[(&str, &str)], body: Bytes) -> Result<(), Status> {
        early_status(self.send(method, headers, body).await.unwrap()).await
    }
}

pub async fn early_status(response: ResponseFuture) -> Result<(), Status> {
    Status::from_header_map(response.await.unwrap().headers()).map_or(Ok(()), Err)
}

pub fn framed(message: &[u8]) -> Bytes {
    let mut body = vec![0];
    body.put_u32(message.len() as u32);
    body.extend(message);
    body.into()
}

pub fn get_body(namespace: &str, key: impl ToString) -> Bytes {
    framed(&pb::GetRequest { namespace: namespace.into(), key: key.to_string(), ..Default::default() }.encode_to_vec())
}
