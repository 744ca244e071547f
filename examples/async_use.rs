//! A store inside an async program: `cargo run --example async_use`.
//!
//! Every call may wait for the disk, so it goes to the runtime's threads for blocking work. Handles
//! are cheap to clone, and they and their iterators are `Send + 'static`.

use skipstone::{Db, Result};
use tokio::task::{JoinSet, spawn_blocking};

async fn with<T: Send + 'static>(
    db: Db,
    call: impl FnOnce(&Db) -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(move || call(&db)).await.expect("the call does not panic")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(&folder)?;
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        // Writes that overlap share one wait for the disk.
        let mut requests = JoinSet::new();
        for number in 0..100 {
            requests
                .spawn(with(db.clone(), move |db| db.insert(format!("request/{number}"), "done")));
        }
        requests.join_all().await.into_iter().collect::<Result<()>>()?;

        let done: Vec<_> = with(db.clone(), |db| db.prefix("request/").collect()).await?;
        assert_eq!(done.len(), 100);
        println!("{} requests are on disk", done.len());
        Ok(())
    })
}
