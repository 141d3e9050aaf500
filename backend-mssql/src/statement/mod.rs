//! Every piece of T-SQL that is sent, put together from `sql/` without touching a server.
//!
//! The syntax test compiles this module on its own, so it uses nothing else of the crate.

macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}

pub(crate) mod administration;
pub(crate) mod flow;
pub(crate) mod history;
pub(crate) mod operations;
pub(crate) mod outbox;
pub(crate) mod session;
mod value;

use onceward::Bytes;
use onceward::contract::SchemaName;
use onceward::contract::sql::fill;
use tiberius::ColumnData;

use self::value::{SHORT_BYTES, Value};

/// A request takes 2,100 parameters. The rest are left for the driver and for single values.
const ROW_PARAMETERS: usize = 2048;

/// Pieces that any statement may name in braces.
const FRAGMENTS: &[(&str, &str)] = &[
    ("is_present", sql!("fragments/is_present")),
    ("message_columns", sql!("fragments/message_columns")),
    ("message_state", sql!("fragments/message_state")),
    ("now", sql!("fragments/now")),
    ("operation_columns", sql!("fragments/operation_columns")),
    ("read_operation", sql!("fragments/read_operation")),
];

/// One row of a batch: a name and a value for each column.
type Cells<'a, const N: usize> = [(&'static str, Value<'a>); N];

/// Where a statement runs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    /// In a transaction whose settings are not ours to change.
    Lent,
    /// On a connection of our own, to a database that does or does not have READ_COMMITTED_SNAPSHOT.
    Own { versioned: bool },
}

/// A batch and its parameters.
pub(crate) struct Statement<'a> {
    body: &'static str,
    atomic: bool,
    declarations: String,
    pieces: Vec<(&'static str, String)>,
    parameters: Vec<ColumnData<'a>>,
}

impl<'a> Statement<'a> {
    fn read(body: &'static str) -> Self {
        let (declarations, pieces, parameters) = Default::default();
        Self { body, atomic: false, declarations, pieces, parameters }
    }

    fn write(body: &'static str) -> Self {
        Self { atomic: true, ..Self::read(body) }
    }

    /// Declares `@name`. Its type is the column's, so that an index is sought and not converted.
    fn bind(mut self, name: &str, value: impl Into<Value<'a>>) -> Self {
        let Value { sql_type, data, absent } = value.into();
        let mut source = self.parameter(data);
        if let Some(absent) = absent {
            let flag = self.parameter(ColumnData::Bit(Some(absent)));
            source = format!("CASE WHEN {flag} = 0 THEN {source} END");
        }
        self.declarations += &format!(", @{name} {sql_type} = {source}");
        self
    }

    /// Puts `sql` in place of `{name}`.
    fn piece(mut self, name: &'static str, sql: impl Into<String>) -> Self {
        self.pieces.push((name, sql.into()));
        self
    }

    /// Puts a derived table in place of `{name}`, with the position of each row in the column `n`.
    ///
    /// It is padded to a power of two, and a mask says which cells are NULL. That way the server
    /// caches a handful of plans, and not one for each size and pattern.
    fn rows<const N: usize>(
        mut self,
        name: &'static str,
        rows: impl IntoIterator<Item = Cells<'a, N>>,
    ) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        let Some(first) = rows.first() else { return self };
        let names = first.each_ref().map(|(name, _)| *name).join(", ");
        let columns = first.iter().enumerate().map(column).collect::<Vec<_>>().join(", ");
        let padding = (-1, first.each_ref().map(|(_, value)| value.filler()));
        let size = rows.len().next_power_of_two();
        let masked = rows.into_iter().map(|row| {
            let absent = row.iter().enumerate().filter(|(_, cell)| cell.1.absent == Some(true));
            (absent.map(|(index, _)| 1 << index).sum(), row.map(|(_, value)| value.data))
        });
        let tuple = |(n, (mask, cells)): (usize, (i32, [ColumnData<'a>; N]))| {
            let cells = [ColumnData::I32(Some(mask))].into_iter().chain(cells);
            let cells: Vec<_> = cells.map(|cell| self.parameter(cell)).collect();
            format!("({n},{})", cells.join(","))
        };
        let tuples: Vec<_> =
            masked.chain(std::iter::repeat(padding)).take(size).enumerate().map(tuple).collect();
        let values = format!("(VALUES {}) AS v (n, mask, {names})", tuples.join(","));
        self.piece(name, format!("(SELECT n, {columns} FROM {values} WHERE mask >= 0)"))
    }

    fn parameter(&mut self, data: ColumnData<'a>) -> String {
        self.parameters.push(data);
        format!("@P{}", self.parameters.len())
    }

    /// The text to send, and its parameters.
    pub(crate) fn render(self, schema: &SchemaName, place: Place) -> (String, Vec<ColumnData<'a>>) {
        let committed = match place {
            Place::Own { versioned: true } => "READCOMMITTED",
            Place::Own { versioned: false } | Place::Lent => "READCOMMITTEDLOCK, READPAST",
        };
        let mut pieces = vec![("schema", schema.as_str()), ("committed", committed)];
        pieces.push(("body", self.body));
        pieces.extend(self.pieces.iter().map(|(name, sql)| (*name, sql.as_str())));

        // The driver sends a statement through sp_executesql, on whose return the level reverts.
        let enter = match place {
            Place::Own { .. } => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n",
            Place::Lent if self.atomic => sql!("fragments/enter_transaction"),
            Place::Lent => "",
        };
        let body = if self.atomic { sql!("fragments/atomic") } else { self.body };
        let text = format!("{enter}DECLARE @now bigint = {{now}}{};\n{body}", self.declarations);
        (expand(&text, &pieces), self.parameters)
    }
}

fn column((index, (name, value)): (usize, &(&str, Value<'_>))) -> String {
    let mut source = (*name).to_owned();
    if value.sql_type == "binary(32)" {
        source = format!("CAST({source} AS binary(32))");
    }
    if value.absent.is_some() {
        source = format!("CASE WHEN (mask & {}) = 0 THEN {source} END", 1 << index);
    }
    format!("{source} AS {name}")
}

/// How many rows of this many columns, and their masks, fit in one statement.
const fn rows_per_statement(columns: usize) -> usize {
    1 << (ROW_PARAMETERS / (columns + 1)).ilog2()
}

/// Splits a batch, in order, into the rows of one statement each. A row with a long value goes alone.
///
/// The driver types each binary parameter by its length, and the server caches a plan for every list
/// of types. With long and short values mixed, a batch of `n` would have up to 2^`n` plans.
fn split<T>(rows: &[T], max_rows: usize, longest: fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let runs = rows.chunk_by(move |one, next| longest(one).max(longest(next)) <= SHORT_BYTES);
    runs.flat_map(move |run| run.chunks(max_rows))
}

fn length(bytes: &Option<Bytes>) -> usize {
    bytes.as_ref().map_or(0, Bytes::len)
}

/// Fills in `pieces` and the fragments, and leaves out indentation and lines of comment.
fn expand(sql: &str, pieces: &[(&str, &str)]) -> String {
    let text = fill(sql, &[pieces, FRAGMENTS].concat());
    Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.starts_with("--"))).join("\n")
}
