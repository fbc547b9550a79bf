//! Calls that wait hold only so many rows.

use super::shop::{Ask, QUERY, SLOW_QUERY, Shop, after, policy};
use crate::clock::Moment;
use crate::engine::{MAX_REPLY_BYTES, RowRoom};
use crate::error::Error;
use bytes::Bytes;
use futures_util::future::join_all;

const MIB: usize = 1 << 20;

/// L1 has room for none of the rows of `large`.
fn shop_of_large_rows() -> Shop {
    let shop = Shop::open("l1: {capacity: 1MiB}", [policy("large"), policy("small")]);
    let row = Bytes::from(vec![b'x'; MIB]);
    (1..=1_000).for_each(|id| shop.write(id, row.clone()));
    shop
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_too_large_is_refused_after_a_few_of_its_rows() {
    let shop = shop_of_large_rows();
    let refusal = Error::ReplyTooLarge { limit: MAX_REPLY_BYTES };
    assert_eq!(shop.batch("large", 1..=1_000, Ask::default()).await.err(), Some(refusal));
    assert!(shop.engine.row_memory().try_cover(&mut RowRoom::None, 50 * MIB), "the turn is free again");
    let queries = shop.table().queries.clone();
    assert!(queries.iter().sum::<usize>() < 80 && queries.iter().all(|keys| *keys <= 4), "{queries:?}");
}

#[tokio::test(start_paused = true)]
async fn large_calls_take_turns_and_hold_up_no_small_one() {
    let shop = shop_of_large_rows();
    shop.table().slow_keys = (1..=12).map(|call| call * 50).collect();
    let large = join_all((0..12).map(|call| shop.batch("large", call * 50 + 1..=call * 50 + 50, Ask::default())));
    let small = async {
        after(SLOW_QUERY.as_secs() / 2).await;
        assert!(shop.table().queries.iter().sum::<usize>() <= 12 * 4 + 50, "only one call is loading");
        let began = Moment::now();
        shop.batch("small", 2_001..=3_000, Ask::default()).await.unwrap();
        shop.get("large", 999).await.unwrap();
        assert!(began.elapsed() < 10 * QUERY);
    };
    let (replies, ()) = tokio::join!(large, small);
    assert!(replies.into_iter().flat_map(Result::unwrap).all(|answer| answer.size() == MIB));
    assert!(shop.table().queries.iter().sum::<usize>() <= 1_001 + 600 + 12 * 4);
}
