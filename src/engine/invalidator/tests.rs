//! Without Redis, on paused time. `tests/it/rollouts.rs` and `tests/it/invalidation.rs` have the fleet.

use super::*;
use crate::key::{Folded, KeyRules, KeyType};
use crate::policy::{InvalidateWith, Scope};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const LAG: Duration = Duration::from_secs(60);

fn policy(namespace: &str, kind: KeyType, sources: &[&str]) -> Policy {
    let rules = sources.iter().map(|source| InvalidateWith { namespace: source.to_string(), scope: Scope::Key });
    Policy { invalidate_with: rules.collect(), ..Policy::new(namespace, "shop", "SELECT 1", KeyRules::single(kind)) }
}

fn seven() -> Target {
    Target::Keys(vec![Folded::of("7")])
}

/// Runs the steps beside an invalidator, and returns what it applied.
async fn applied_by(steps: impl AsyncFnOnce(&Invalidator)) -> Vec<Record> {
    let invalidator = Invalidator::new(None, None, Arc::new(Fence::alone()), "test");
    let applied = Mutex::new(Vec::new());
    tokio::select! {
        never = invalidator.run(|record| applied.lock().push(record)) => match never {},
        () = steps(&invalidator) => applied.lock().clone(),
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_waits_out_its_dependents_lag_and_holds_up_no_other() {
    let [stock, user] = ["stock", "user"].map(|namespace| policy(namespace, KeyType::Int, &[]));
    let product = policy("product", KeyType::Int, &["stock"]);
    let applied = applied_by(async |invalidator| {
        invalidator.declare([(&stock, Duration::ZERO), (&user, Duration::ZERO), (&product, LAG)]);
        let began = Instant::now();
        let time = async |namespace| invalidator.invalidate(namespace, seven()).await.map(|()| began.elapsed());
        let (slow, quick) = tokio::join!(time("stock"), time("user"));
        assert!(slow.unwrap() >= LAG && quick.unwrap().is_zero());
    });
    let key = |namespace| Record::Key(NamespaceId::of(namespace), Folded::of("7").hash());
    assert_eq!(applied.await, ["user", "product", "stock"].map(key));
}

#[tokio::test(start_paused = true)]
async fn only_a_namespace_that_gains_a_rule_is_voided() {
    let plain = |namespace| policy(namespace, KeyType::Int, &[]);
    let dependent = |namespace| policy(namespace, KeyType::Int, &["stock"]);
    let before = [plain("stock"), plain("gains"), dependent("keeps"), dependent("loses")];
    let after = [plain("stock"), dependent("gains"), dependent("keeps"), plain("loses"), dependent("new")];
    let applied = applied_by(async |invalidator| {
        for policies in [&before[..], &after] {
            invalidator.declare(policies.iter().map(|policy| (policy, LAG)));
            sleep(2 * LAG).await;
        }
    });
    assert_eq!(applied.await, [Record::Namespace(NamespaceId::of("gains"))]);
}

#[tokio::test(start_paused = true)]
async fn keys_that_wait_across_a_change_of_their_type_become_the_namespace() {
    let applied = applied_by(async |invalidator| {
        invalidator.declare([(&policy("product", KeyType::String, &[]), LAG)]);
        assert!(invalidator.invalidate("product", seven()).now_or_never().is_none());
        invalidator.declare([(&policy("product", KeyType::Uuid, &[]), LAG)]);
        sleep(2 * LAG).await;
    });
    assert_eq!(applied.await, [Record::Namespace(NamespaceId::of("product"))]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once_and_recovers() {
    applied_by(async |invalidator| {
        invalidator.declare([(&policy("product", KeyType::Int, &[]), LAG)]);
        let many = || Target::Keys(vec![Folded::of("7"); 100_000]);
        let refusal = (0..20).find_map(|_| invalidator.invalidate("product", many()).now_or_never());
        assert_eq!(refusal, Some(Err(Error::InvalidationUnconfirmed)));
        sleep(2 * LAG).await;
        assert_eq!(invalidator.invalidate("product", many()).await, Ok(()));
    })
    .await;
}
