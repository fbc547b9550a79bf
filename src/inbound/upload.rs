//! Limits on a request that arrives in several pieces.

use super::lifetime::PATIENCE_WHEN_SCARCE;
use super::memory::Account;
use crate::clock::Moment;
use crate::error::Error;
use std::pin::pin;
use std::time::Duration;

const MAX_UPLOAD_TIME: Duration = Duration::from_secs(30);

/// Waits for the next piece of a request that `began` earlier, unless the memory that it holds is needed.
pub async fn next_piece<T>(account: &Account, began: Moment, piece: impl Future<Output = T>) -> Result<T, Error> {
    let mut piece = pin!(piece);
    loop {
        account.admit()?;
        if began.elapsed() > MAX_UPLOAD_TIME {
            return Err(Error::DeadlineExceeded);
        }
        match tokio::time::timeout(PATIENCE_WHEN_SCARCE, &mut piece).await {
            Ok(piece) => return Ok(piece),
            Err(_) if account.is_in_the_way() => return Err(Error::GatewayBusy),
            Err(_) => {}
        }
    }
}
