//! Sends a request on the driver's client, and reads the whole reply.

use std::time::Duration;

use onceward::contract::sql::Row;
use onceward::contract::{MessageRow, OperationRow};
use onceward::{Bytes, Cause, Error, Result};
use tiberius::{ColumnData, Query};

use crate::error::{classify, no_answer};

/// A migration may index a large table. Every other batch is given a shorter deadline by its caller.
const LONGEST_BATCH: Duration = Duration::from_secs(60 * 60);

/// The driver's connection. Any client of this type can be lent, whichever pool it came from.
pub type Client = tiberius::Client<tokio_util::compat::Compat<tokio::net::TcpStream>>;

/// Every row of every result set. The driver reports an error only at the end of a reply, so no
/// reply is ever read in part.
pub(crate) struct Reply(Vec<Columns>);

impl Reply {
    pub(crate) async fn to_query(
        client: &mut Client,
        (text, parameters): (String, Vec<ColumnData<'_>>),
    ) -> Result<Self> {
        let mut query = Query::new(text);
        query.bind_iter(parameters);
        let sets = async { query.query(client).await?.into_results().await };
        sets.await.map(Self::new).map_err(classify)
    }

    /// A plain batch, whose settings and transaction outlast it.
    pub(crate) async fn to_batch(client: &mut Client, text: &str) -> Result<Self> {
        let sets = async { client.simple_query(text).await?.into_results().await };
        let sets = tokio::time::timeout(LONGEST_BATCH, sets).await;
        sets.map_err(|_| no_answer(LONGEST_BATCH))?.map(Self::new).map_err(classify)
    }

    fn new(sets: Vec<Vec<tiberius::Row>>) -> Self {
        Self(sets.into_iter().flatten().map(Columns).collect())
    }

    /// The rows of the result set that has this column.
    pub(crate) fn rows(&self, column: &'static str) -> impl Iterator<Item = &Columns> {
        self.0.iter().filter(move |row| row.cell(column).is_some())
    }

    /// The rows of every result set.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Columns> {
        self.0.iter()
    }

    pub(crate) fn has(&self, column: &'static str) -> bool {
        self.rows(column).next().is_some()
    }

    pub(crate) fn row(&self, column: &'static str) -> Result<&Columns> {
        self.rows(column).next().ok_or_else(|| unreadable(column))
    }

    /// This column's text, from each row that has it.
    pub(crate) fn texts(&self, column: &'static str) -> Result<Vec<String>> {
        self.rows(column).map(|row| row.required(column, Row::text)).collect()
    }

    pub(crate) fn operations(&self) -> Result<Vec<OperationRow>> {
        self.rows("fingerprint").map(Row::operation).collect()
    }

    pub(crate) fn messages(&self) -> Result<Vec<MessageRow>> {
        self.rows("message_id").map(Row::message).collect()
    }
}

pub(crate) struct Columns(tiberius::Row);

impl Columns {
    fn cell(&self, name: &str) -> Option<&ColumnData<'static>> {
        self.0.cells().find(|(column, _)| column.name() == name).map(|(_, data)| data)
    }
}

impl Row for Columns {
    fn integer(&self, column: &str) -> Result<Option<i64>> {
        Ok(match self.cell(column) {
            None => None,
            Some(ColumnData::Bit(number)) => number.map(i64::from),
            Some(ColumnData::U8(number)) => number.map(i64::from),
            Some(ColumnData::I16(number)) => number.map(i64::from),
            Some(ColumnData::I32(number)) => number.map(i64::from),
            Some(ColumnData::I64(number)) => *number,
            Some(_) => return Err(unreadable(column)),
        })
    }

    fn text(&self, column: &str) -> Result<Option<String>> {
        match self.cell(column) {
            None => Ok(None),
            Some(ColumnData::String(text)) => Ok(text.as_deref().map(str::to_owned)),
            // A name that must compare byte for byte is stored as UTF-8.
            Some(ColumnData::Binary(bytes)) => {
                let text = bytes.as_deref().map(|bytes| String::from_utf8(bytes.to_vec()));
                text.transpose().map_err(|_| unreadable(column))
            }
            Some(_) => Err(unreadable(column)),
        }
    }

    fn bytes(&self, column: &str) -> Result<Option<Bytes>> {
        match self.cell(column) {
            None => Ok(None),
            Some(ColumnData::Binary(bytes)) => Ok(bytes.as_deref().map(Bytes::copy_from_slice)),
            Some(ColumnData::Guid(id)) => Ok(id.map(|id| Bytes::copy_from_slice(id.as_bytes()))),
            Some(_) => Err(unreadable(column)),
        }
    }
}

fn unreadable(column: &str) -> Error {
    Error::Database(Cause::new(format!("the server's reply has no readable {column}")))
}
