//! URLs and TLS.

use anyhow::{Context, Result, ensure};
use onceward::Error;
use onceward_conformance::Ignored;
use onceward_mysql::MySql;

use crate::case::Case;

pub(crate) async fn a_url_is_read_as_people_type_it_and_no_demand_is_passed_over<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    let no_tls = || Ignored::because("the server's URL does not end in ssl-ca=FOLDER/ca.pem");
    let base = case.url.split('?').next().unwrap_or_default();
    let folder = case
        .url
        .rsplit_once("ssl-ca=")
        .and_then(|it| it.1.strip_suffix("/ca.pem"))
        .ok_or_else(no_tls)?;
    let shouted = base.replacen("mysql", " MariaDB", 1);
    for url in [
        format!("{base}?ssl-ca={folder}/ca.pem"),
        format!("{base}?sslMode=VERIFY-CA&SSL_CA={folder}/ca.pem"),
        format!("{shouted}?ssl-mode=Required\r\n"),
    ] {
        let backend = MySql::connect(&url).await.context(url.clone())?;
        let status = sqlx::query_as("SHOW STATUS LIKE 'Ssl_cipher'").fetch_one(backend.pool());
        let (_, cipher): (String, String) = status.await?;
        ensure!(!cipher.is_empty(), "{url} has no TLS");
    }
    for (url, cause) in [
        (format!("{base}?ssl-ca={folder}/other-ca.pem"), "certificate"),
        (format!("{base}?ssl-ca={folder}/absent.pem"), "absent.pem"),
        (format!("{base}?useSSL=true"), "useSSL"),
        (format!("{base}?ssl-mode=always"), "always"),
        (format!("{base}_absent"), "_absent"),
        (base.rsplit_once('/').unwrap_or_default().0.to_owned(), "no database"),
        (base.replacen('@', ":secret@", 1), "denied"),
    ] {
        let refusal = MySql::connect(&url).await.err().context(url.clone())?;
        let text = format!("{refusal:#}");
        ensure!(matches!(refusal, Error::Setup(_)) && text.contains(cause), "{url}: {refusal:?}");
        ensure!(!text.contains("secret"), "{text}");
    }
    Ok(())
}
