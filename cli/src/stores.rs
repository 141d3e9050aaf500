//! Reads the file that lists many stores. No error here quotes a line, since it may hold a password.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use onceward::contract::SchemaName;

use crate::address::{self, Address};
use crate::args::Options;
use crate::exit::Exit;
use crate::parse;

/// Room for 100,000 stores with long URLs.
const MAX_BYTES: u64 = 32 << 20;
const MAX_NAME_CHARS: usize = 64;

/// Where one store is.
#[derive(Clone, PartialEq)]
pub(crate) struct Place {
    pub(crate) url: String,
    pub(crate) schema: SchemaName,
}

/// The stores that the options choose, by name, or `None` if there is no file.
pub(crate) fn chosen(options: &Options) -> Result<Option<BTreeMap<String, Place>>> {
    let Some(path) = options.stores.as_ref().filter(|path| !path.as_os_str().is_empty()) else {
        if options.store.is_empty() {
            return Ok(None);
        }
        return Err(
            Exit::Usage.because("--store chooses among the stores of a file; pass --stores FILE")
        );
    };
    let text = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let all =
        parse_all(&text, options).with_context(|| format!("cannot use {}", path.display()))?;
    if options.store.is_empty() {
        return Ok(Some(all));
    }
    let one = |name: &String| {
        let name = parse::bare(name);
        let place = all.get(name).ok_or_else(|| {
            let nearest = all
                .keys()
                .min_by_key(|it| strsim::osa_distance(&it.to_lowercase(), &name.to_lowercase()));
            let nearest = nearest.map_or("", String::as_str);
            Exit::NotFound.because(format!(
                "{} has no store {name:?}; the nearest is {nearest:?}",
                path.display()
            ))
        })?;
        Ok((name.to_owned(), place.clone()))
    };
    options.store.iter().map(one).collect::<Result<_>>().map(Some)
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Exit::Usage.because("it is over 32 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Exit::Usage.because("it is not valid text; save it as UTF-8")),
    }
}

fn parse_all(text: &str, options: &Options) -> Result<BTreeMap<String, Place>> {
    let (mut stores, mut lines) = (BTreeMap::new(), BTreeMap::new());
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let line = line.trim_matches(parse::is_invisible);
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let refuse = |reason: String| Exit::Usage.because(format!("line {number}: {reason}"));
        let (name, place) =
            parse_line(line, options).map_err(|error| refuse(format!("{error:#}")))?;
        if let Some(first) =
            lines.insert((place.url.clone(), place.schema.as_str().to_owned()), number)
        {
            return Err(refuse(format!("it is the same store as line {first}")));
        }
        if stores.insert(name.to_owned(), place).is_some() {
            return Err(refuse(format!("the name {name:?} is taken already")));
        }
    }
    if stores.is_empty() {
        return Err(Exit::Usage.because("it lists no store"));
    }
    Ok(stores)
}

fn parse_line<'a>(line: &'a str, options: &Options) -> Result<(&'a str, Place)> {
    let (name, rest) = first_word(line);
    let name = parse::bare(name);
    if name.is_empty()
        || name.chars().count() > MAX_NAME_CHARS
        || address::may_hold_password(name)
        || name.contains([',', ';'])
    {
        anyhow::bail!("start it with a name of 1 to {MAX_NAME_CHARS} characters, and then a space");
    }
    let (word, after) = first_word(rest);
    let schema = word.split_once('=').filter(|(key, _)| key.eq_ignore_ascii_case("schema"));
    let (schema, url) =
        schema.map_or((None, rest), |(_, schema)| (Some(parse::bare(schema)), after));
    let (url, usual) = match url {
        "" => (options.database_url.as_deref().unwrap_or_default(), name),
        url => (url, options.schema.as_str()),
    };
    Address::parse(Some(url))?;
    Ok((name, Place { url: url.to_owned(), schema: SchemaName::new(schema.unwrap_or(usual))? }))
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Many databases may be on one server, and each has a connection or more until its turn ends.
pub(crate) const DATABASES_AT_ONCE: usize = 16;

/// Each database's stores, with their names.
pub(crate) type ByUrl<'a> = BTreeMap<&'a str, Vec<(&'a str, &'a Place)>>;

pub(crate) fn by_url(stores: &BTreeMap<String, Place>) -> ByUrl<'_> {
    let mut databases = ByUrl::new();
    for (name, place) in stores {
        databases.entry(&place.url).or_default().push((name, place));
    }
    databases
}
