//! An empty schema for one test, on each kind of database.

pub(crate) mod mssql;
pub(crate) mod mysql;
pub(crate) mod postgres;
pub(crate) mod sqlite;

use anyhow::Result;
use onceward::{Backend, Key, Store};

pub(crate) trait TestContext: Sized + 'static {
    type Backend: Backend + Clone;
    /// The prefix of the names of its cases.
    const NAME: &str;
    /// The prefix of the names of its fixture files.
    const FIXTURES: &str = Self::NAME;

    fn server() -> Result<String>;
    async fn create(server: String) -> Result<Self>;
    async fn remove(self) -> Result<()>;
    fn database(&self) -> &TestDatabase<Self::Backend>;
    /// The name of one of the tables, as SQL.
    fn table(&self, name: &str) -> String;
    async fn execute(&self, script: String) -> Result<()>;
    /// Statements that would fill freshly migrated tables with the present rows.
    async fn dump_rows(&self) -> Result<Vec<String>>;

    fn store(&self) -> Store<Self::Backend> {
        Store::new(self.database().backend.clone())
    }
}

pub(crate) struct TestDatabase<B> {
    pub(crate) url: String,
    pub(crate) schema: String,
    pub(crate) backend: B,
}

fn fresh_schema() -> String {
    format!("cli_{}", &Key::random().as_str().replace('-', "")[..20])
}
