//! The store that a benchmark's retryd gets.

use tokio_postgres::NoTls;
use url::Url;

#[derive(clap::Args)]
pub struct StoreArgs {
    /// An empty database to use in place of SQLite; what is stored is left in it
    #[arg(long, value_name = "postgres://...", value_parser = postgres_url)]
    pub store: Option<Url>,
}

impl StoreArgs {
    pub fn kind(&self) -> &'static str {
        if self.store.is_some() { "PostgreSQL" } else { "SQLite" }
    }

    /// `file` is SQLite's.
    pub fn location<'a>(&'a self, file: &'a str) -> &'a str {
        self.store.as_ref().map_or(file, Url::as_str)
    }

    /// For a benchmark that needs several. On PostgreSQL it replaces a database of this name beside the given one.
    pub async fn another(&self, name: &str) -> anyhow::Result<String> {
        let Some(mut url) = self.store.clone() else { return Ok("retryd.db".to_owned()) };
        let (client, connection) = tokio_postgres::connect(url.as_str(), NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute(&format!("DROP DATABASE IF EXISTS retryd_{name} WITH (FORCE)")).await?;
        client.batch_execute(&format!("CREATE DATABASE retryd_{name}")).await?;
        url.set_path(&format!("retryd_{name}"));
        Ok(url.into())
    }
}

/// The start of a `[queue]` table.
pub fn queue_table(location: &str) -> String {
    format!("[queue]\nstore = {}\nkey = 'only for the benchmark'\n", toml::Value::from(location))
}

fn postgres_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
    url.ok_or("give a URL such as postgres://user@127.0.0.1/name, or leave this out for SQLite")
}
