//! Renders JSON values as text for a terminal. All stored text passes through here, so that its
//! control codes are escaped.

use comfy_table::{Table, presets};
use serde_json::Value;

/// Where text is cut in a table's cell, and in a page of details. JSON output is never cut.
const MAX_CELL_CHARS: usize = 255;
const MAX_DETAIL_CHARS: usize = 4096;

/// Control codes, and the characters that break a line or reverse what follows.
fn is_unsafe_to_print(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe_to_print(c) { escaped.push_str(&replacement(c)) } else { escaped.push(c) }
    }
    escaped
}

pub(crate) fn sanitize(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// `value` on one line. JSON itself escapes only the first 32 control codes, so the rest are
/// escaped here.
pub(crate) fn json(value: &Value) -> String {
    escape(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c)))
}

/// A row for each item. A column is a heading and a JSON pointer.
pub(crate) fn table(columns: &[(&str, &str)], items: &[Value]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    for item in items {
        let value = |pointer| item.pointer(pointer).unwrap_or(&Value::Null);
        table.add_row(columns.iter().map(|(_, pointer)| cell(value(pointer))));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A line for each field that the item has, and for each element of a list.
pub(crate) fn details(fields: &[(&str, &str)], item: &Value) -> String {
    let width = fields.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for (label, pointer) in fields {
        let values = match item.pointer(pointer) {
            None | Some(Value::Null) => &[],
            Some(Value::Array(values)) => values.as_slice(),
            Some(value) => std::slice::from_ref(value),
        };
        let line = |value| format!("{label:width$}  {}", cut(&plain(value), MAX_DETAIL_CHARS));
        lines.extend(values.iter().map(line));
    }
    lines.join("\n")
}

pub(crate) fn cell(value: &Value) -> String {
    cut(&plain(value), MAX_CELL_CHARS)
}

fn cut(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}... (--json has all of it)", sanitize(&text[..end])),
        None => sanitize(text),
    }
}

fn plain(value: &Value) -> String {
    let field = |name| value.get(name).map(plain);
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        // Bytes and headers, as `to_json` writes them.
        _ => field("text")
            .or_else(|| Some(format!("(base64) {}", field("base64")?)))
            .or_else(|| Some(format!("{}: {}", field("name")?, field("value")?)))
            .unwrap_or_else(|| value.to_string()),
    }
}

/// "1 message", "2 messages".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub(crate) fn some_of(names: &[&str]) -> String {
    const MAX_NAMED: usize = 5;
    let named = sanitize(&names[..names.len().min(MAX_NAMED)].join(", "));
    match names.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more (--json names all)"),
    }
}
