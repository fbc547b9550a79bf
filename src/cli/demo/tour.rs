//! The demo's walk-through. Each answer, count and time that it prints is what the gateway gave.

use crate::cli::client::Client;
use crate::cli::output::{counted, label, print_line};
use crate::pb::{BatchGetRequest, GetRequest, GetResponse, StatusRequest, SyncRequest};
use futures_util::future::try_join_all;
use sqlx::SqliteConnection;
use std::time::Instant;
use tonic::Status;

const NAMESPACE: &str = "product";
const CROWD: usize = 500;

pub async fn walk(client: Client, mut shop: SqliteConnection) -> Result<(), String> {
    let tour = Tour(client);
    tour.sync().await.map_err(|status| tour.0.describe(status))?;
    tour.step("1. A miss reads the database", tour.show(42)).await?;
    tour.step("2. The same key again is a hit", tour.show(42)).await?;
    tour.step(&format!("3. A stampede: {CROWD} callers want one cold key at once"), tour.crowd(7)).await?;
    tour.step(&format!("4. {CROWD} callers want a key that does not exist"), tour.crowd(99_999)).await?;
    tour.step(&format!("5. One BatchGet asks for {CROWD} cold keys"), tour.batch()).await?;
    let update = sqlx::raw_sql("UPDATE product SET price_cents = 499 WHERE id = 42").execute(&mut shop).await;
    update.map_err(|error| format!("cannot update the shop: {error}"))?;
    let title = "6. An UPDATE sets the price to 499. Nothing is invalidated by hand, and Sync names no key";
    tour.step(title, tour.sync_and_show(42)).await
}

struct Tour(Client);

impl Tour {
    async fn step(&self, title: &str, action: impl Future<Output = Result<String, Status>>) -> Result<(), String> {
        let measured = async {
            let before = self.queries().await?;
            let began = Instant::now();
            let outcome = action.await?;
            let took = began.elapsed();
            let queries = counted(self.queries().await? - before, "query", "queries");
            Ok(format!("{title}\n   {outcome}: {queries}, {took:.1?}"))
        };
        print_line(measured.await.map_err(|status| self.0.describe(status))?)
    }

    async fn queries(&self) -> Result<u64, Status> {
        let status = self.0.admin().status(self.0.request(StatusRequest {})).await?.into_inner();
        Ok(status.namespaces.iter().filter_map(|namespace| namespace.queries).map(|queries| queries.sent).sum())
    }

    async fn get(&self, key: u32) -> Result<GetResponse, Status> {
        let request = GetRequest { namespace: NAMESPACE.into(), key: key.to_string(), ..Default::default() };
        Ok(self.0.cache().get(self.0.request(request)).await?.into_inner())
    }

    async fn show(&self, key: u32) -> Result<String, Status> {
        let answer = self.get(key).await?;
        Ok(format!("{} from {}", answer.json, label(answer.tier().as_str_name())))
    }

    async fn crowd(&self, key: u32) -> Result<String, Status> {
        Ok(summarize(&try_join_all((0..CROWD).map(|_| self.get(key))).await?))
    }

    async fn batch(&self) -> Result<String, Status> {
        let keys = (1000..).take(CROWD).map(|key: u32| key.to_string()).collect();
        let request = BatchGetRequest { namespace: NAMESPACE.into(), keys, ..Default::default() };
        Ok(summarize(&self.0.cache().batch_get(self.0.request(request)).await?.into_inner().results))
    }

    async fn sync(&self) -> Result<(), Status> {
        self.0.cache().sync(self.0.request(SyncRequest::default())).await.map(drop)
    }

    async fn sync_and_show(&self, key: u32) -> Result<String, Status> {
        self.sync().await?;
        self.show(key).await
    }
}

fn summarize(answers: &[GetResponse]) -> String {
    format!("{} answers, {} with a row", answers.len(), answers.iter().filter(|answer| answer.found).count())
}
