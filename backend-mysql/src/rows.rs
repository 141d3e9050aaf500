//! Reads result rows.

use onceward::contract::sql::Row;
use onceward::{Bytes, Result};
use sqlx::mysql::MySqlRow;
use sqlx::{Decode, Row as _};

use crate::error::classify;

pub(crate) struct Columns(pub(crate) MySqlRow);

impl Columns {
    /// Unchecked, since names are stored as bytes and the two servers give sums different types.
    fn get<'r, T: Decode<'r, sqlx::MySql>>(&'r self, column: &str) -> Result<Option<T>> {
        match self.0.try_get_unchecked(column) {
            Err(sqlx::Error::ColumnNotFound(_)) => Ok(None),
            value => value.map_err(classify),
        }
    }

    pub(crate) fn row_id(&self) -> Result<i64> {
        self.number("row_id")
    }
}

impl Row for Columns {
    fn integer(&self, column: &str) -> Result<Option<i64>> {
        self.get(column)
    }

    fn text(&self, column: &str) -> Result<Option<String>> {
        self.get(column)
    }

    fn bytes(&self, column: &str) -> Result<Option<Bytes>> {
        Ok(self.get::<Vec<u8>>(column)?.map(Bytes::from))
    }
}
