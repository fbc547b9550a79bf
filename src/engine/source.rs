//! All that the engine asks of an origin.

use crate::error::Error;
use crate::key::{Key, Spellings};
use crate::origin::{self, Fetched, Purpose};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

pub type EachKey = Box<dyn FnMut(Key) -> ControlFlow<()> + Send>;

/// One policy's queries. `origin::Source` says what each method does, and tests have a scripted one.
pub trait Source: Send + Sync {
    fn fetch(&self, purpose: Purpose, keys: Vec<Key>) -> BoxStream<'static, Fetched>;
    fn spellings(&self) -> Option<Arc<Spellings>>;
    fn rejections(&self) -> BoxFuture<'_, Vec<String>>;
    fn count_keys<'a>(&'a self, query: &'a str, timeout: Duration) -> BoxFuture<'a, Result<u64, Error>>;
    fn scan_keys<'a>(&'a self, query: &'a str, timeout: Duration, each: EachKey) -> BoxFuture<'a, Result<(), Error>>;
}

impl Source for origin::Source {
    fn fetch(&self, purpose: Purpose, keys: Vec<Key>) -> BoxStream<'static, Fetched> {
        self.fetch_for(purpose, keys)
    }

    fn spellings(&self) -> Option<Arc<Spellings>> {
        self.spellings()
    }

    fn rejections(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(self.rejections())
    }

    fn count_keys<'a>(&'a self, query: &'a str, timeout: Duration) -> BoxFuture<'a, Result<u64, Error>> {
        Box::pin(self.count_keys(query, timeout))
    }

    fn scan_keys<'a>(&'a self, query: &'a str, timeout: Duration, each: EachKey) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.scan_keys(query, timeout, each))
    }
}
