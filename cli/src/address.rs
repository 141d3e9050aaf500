//! Parses a database's address. No error here quotes it, since it may hold a password.

use std::path::Path;

use anyhow::Result;
use onceward_sqlite::sqlx::sqlite::SqliteConnectOptions;
use url::Url;

use crate::exit::Exit;
use crate::parse;

const FORMS: &str = "postgres://USER:PASSWORD@HOST/DATABASE, the same with mysql:// or mssql://, \
                     a SQL Server connection string, sqlite://PATH or the path of a SQLite file";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Dialect {
    Sqlite,
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "sqlserver")]
    Mssql,
    #[value(alias = "mariadb")]
    Mysql,
}

pub(crate) enum Address {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(String),
    Mssql(String),
    MySql(String),
}

impl Address {
    pub(crate) fn parse(text: Option<&str>) -> Result<Self> {
        let text = unquoted(text.unwrap_or_default().trim_matches(parse::is_invisible));
        if text.is_empty() {
            let advice = format!("pass --database-url or set DATABASE_URL to {FORMS}");
            return Err(Exit::Usage.because(advice));
        }
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        Ok(match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" if has_no_single_host(rest) => {
                Self::Postgres(text.to_owned())
            }
            "postgres" | "postgresql" => Self::Postgres(checked_url(text)?),
            "mssql" | "sqlserver" => Self::Mssql(checked_url(text)?),
            "mysql" | "mariadb" => Self::MySql(checked_url(text)?),
            "sqlite" => Self::Sqlite(Box::new(format!("sqlite:{rest}").parse().map_err(|_| {
                Exit::Usage.because("the SQLite URL has a parameter or an escape that is not valid")
            })?)),
            _ if is_connection_string(text) => Self::Mssql(text.to_owned()),
            _ if !may_hold_password(text) || Path::new(text).is_file() => {
                Self::Sqlite(Box::new(SqliteConnectOptions::new().filename(text)))
            }
            _ => return Err(Exit::Usage.because(format!("the database URL must be {FORMS}"))),
        })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
            Self::Mssql(_) => Dialect::Mssql,
            Self::MySql(_) => Dialect::Mysql,
        }
    }
}

/// Names the database, without the credentials.
impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (product, text) = match self {
            Self::Sqlite(options) => return write!(f, "{}", options.get_filename().display()),
            Self::Postgres(text) => ("Postgres", text),
            Self::Mssql(text) => ("SQL Server", text),
            Self::MySql(text) => ("MySQL", text),
        };
        let url = Url::parse(text)
            .ok()
            .filter(|url| url.has_host() && !text.contains(';') && !url.path().contains('@'));
        match url {
            Some(url) => {
                write!(
                    f,
                    "{product} at {}",
                    &url[url::Position::BeforeHost..url::Position::AfterPath]
                )
            }
            None => f.write_str(product),
        }
    }
}

pub(crate) fn may_hold_password(text: &str) -> bool {
    text.contains("://") || text.contains(['@', '='])
}

/// Removes quotes around a value, which Docker's env files and `cmd` leave in place.
fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

fn is_connection_string(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let mut names = text.split(';').filter_map(|pair| Some(pair.split_once('=')?.0.trim()));
    text.starts_with("jdbc:sqlserver:")
        || names.any(|name| matches!(name, "server" | "data source" | "address" | "addr"))
}

/// libpq's URLs may have no host, or several. The backend reads those, and `Url` cannot.
fn has_no_single_host(after_scheme: &str) -> bool {
    let address = after_scheme.split('?').next().unwrap_or_default();
    let hosts = address.rsplit('@').next().unwrap_or_default().trim_start_matches("//");
    let hosts = hosts.split('/').next().unwrap_or_default();
    hosts.is_empty() || hosts.starts_with(':') || hosts.contains(',')
}

/// Refuses a URL whose password has an unescaped `/`, `?` or `#`. Such a character ends the host
/// early, and the driver's errors would then quote parts of the password.
fn checked_url(text: &str) -> Result<String> {
    let reason = match Url::parse(text) {
        Ok(url)
            if url.path().contains('@')
                || url.fragment().is_some()
                || url.query_pairs().any(|(name, _)| name.contains('@')) =>
        {
            "its host is not where it should be".to_owned()
        }
        Ok(url) => return Ok(url.into()),
        Err(error) => error.to_string(),
    };
    Err(Exit::Usage.because(format!(
        "the database URL is not valid ({reason}); in a password, write / ? # @ as %2F %3F %23 %40"
    )))
}
