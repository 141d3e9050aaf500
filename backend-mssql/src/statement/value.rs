//! Values as the server is given them, each with its SQL type.

use std::borrow::Cow;
use std::convert::identity;
use std::time::Duration;

use onceward::contract::sql::micros;
use onceward::contract::{OperationId, Timestamp, Token};
use tiberius::{ColumnData, Uuid};

/// The longest `varbinary` that is not `max`. Only a shorter one is sought in an index at no cost.
pub(super) const SHORT_BYTES: usize = 8000;

/// A parameter.
pub(super) struct Value<'a> {
    pub(super) sql_type: &'static str,
    /// Never NULL, which the driver sends without a type.
    pub(super) data: ColumnData<'a>,
    /// `None` if the value cannot be NULL, and otherwise whether it is.
    pub(super) absent: Option<bool>,
}

impl<'a> Value<'a> {
    fn new(sql_type: &'static str, data: ColumnData<'a>) -> Self {
        Self { sql_type, data, absent: None }
    }

    /// The cheapest data of the same kind.
    pub(super) fn filler(&self) -> ColumnData<'a> {
        match &self.data {
            ColumnData::Binary(_) => ColumnData::Binary(Some(Cow::Borrowed(&[]))),
            ColumnData::String(_) => ColumnData::String(Some(Cow::Borrowed(""))),
            fixed => fixed.clone(),
        }
    }
}

impl<'a, T: Into<Value<'a>> + Default> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        Self { absent: Some(value.is_none()), ..value.unwrap_or_default().into() }
    }
}

/// For each Rust type, its SQL type and how to make the driver's data of it.
macro_rules! values {
    ($($rust:ty => $sql:literal, $variant:ident, $convert:expr;)*) => {$(
        impl<'a> From<$rust> for Value<'a> {
            fn from(value: $rust) -> Self {
                Self::new($sql, ColumnData::$variant(Some($convert(value))))
            }
        }
    )*};
}

values! {
    bool => "bit", Bit, identity;
    i16 => "smallint", I16, identity;
    i64 => "bigint", I64, identity;
    usize => "bigint", I64, |count| i64::try_from(count).unwrap_or(i64::MAX);
    Duration => "bigint", I64, micros;
    Timestamp => "bigint", I64, Timestamp::as_micros;
    Token => "uniqueidentifier", Guid, guid;
    [u8; 32] => "binary(32)", Binary, |hash| Vec::from(hash).into();
    OperationId => "binary(32)", Binary, |id: OperationId| id.as_bytes().to_vec().into();
    String => "nvarchar(4000)", String, Cow::Owned;
    &'a str => "nvarchar(4000)", String, Cow::Borrowed;
    serde_json::Value => "nvarchar(max)", String, |json: serde_json::Value| json.to_string().into();
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        let sql_type =
            if bytes.len() <= SHORT_BYTES { "varbinary(8000)" } else { "varbinary(max)" };
        Self::new(sql_type, ColumnData::Binary(Some(bytes.into())))
    }
}

/// A tenant as the column `lane` holds it.
pub(super) fn lane(tenant: &str) -> String {
    format!("{tenant}.")
}

pub(super) fn guid(token: Token) -> Uuid {
    Uuid::from_bytes(*token.as_bytes())
}

/// What T-SQL makes of `CAST(hash AS bigint)`: the last 8 bytes.
pub(super) fn lock_number(hash: &[u8; 32]) -> i64 {
    hash.last_chunk().map_or(0, |last| i64::from_be_bytes(*last))
}
