//! The parameters of an address or a form, and links that carry them.

use form_urlencoded::Serializer;
use onceward::{KeyPolicy, Subject, Tenant};

use crate::refusal::Refusal;

#[derive(Clone, Debug, Default)]
pub(crate) struct Params(Vec<(String, String)>);

impl Params {
    pub(crate) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub(crate) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    /// A field that was left empty counts as absent.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == name && !pair.1.is_empty()).map(|pair| pair.1.as_str())
    }

    /// What someone typed into a field, without the spaces and quotes that come with a paste.
    pub(crate) fn typed(&self, name: &str) -> Option<&str> {
        let is_stray = |c: char| c.is_whitespace() || "\"'`“”‘’\u{200b}\u{feff}".contains(c);
        self.get(name).map(|text| text.trim_matches(is_stray)).filter(|text| !text.is_empty())
    }

    pub(crate) fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let invalid =
            |_| Refusal::invalid(format!("The {name} must be a whole number, with no separators."));
        self.typed(name).map(|text| text.parse().map_err(invalid)).transpose()
    }

    pub(crate) fn tenant(&self) -> Result<Option<Tenant>, Refusal> {
        Ok(self.get("tenant").map(Tenant::new).transpose()?)
    }

    pub(crate) fn subject(&self) -> Result<Option<Subject>, Refusal> {
        Ok(match (self.tenant()?, self.get("consumer"), self.get("key")) {
            (Some(tenant), _, Some(key)) => {
                Some(Subject::Operation(tenant, KeyPolicy::WIDE.parse(key)?))
            }
            (_, Some(consumer), Some(id)) => {
                Some(Subject::Receipt(consumer.parse()?, id.to_owned()))
            }
            _ => None,
        })
    }

    /// An address with all the parameters but one.
    pub(crate) fn link_without(&self, name: &str) -> String {
        format!("?{}", encode(self.0.iter().filter(|it| it.0 != name).map(|it| (&*it.0, &*it.1))))
    }
}

pub(crate) fn encode<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// A link is only a query, so that it holds wherever the dashboard is mounted.
pub(crate) fn link(page: &str, pairs: &[(&str, &str)]) -> String {
    format!("?{}", encode([("page", page)].into_iter().chain(pairs.iter().copied())))
}

/// The scope's kind, the scope and the key.
pub(crate) fn parts(subject: &Subject) -> (&'static str, &str, &str) {
    match subject {
        Subject::Operation(tenant, key) => ("tenant", tenant.as_str(), key.as_str()),
        Subject::Receipt(consumer, id) => ("consumer", consumer.as_str(), id),
        _ => ("unknown", "", ""),
    }
}

pub(crate) fn subject_target(subject: &Subject) -> String {
    let (kind, scope, key) = parts(subject);
    encode([(kind, scope), ("key", key)])
}

pub(crate) fn queue_target(queue: &str, tenant: Option<&Tenant>) -> String {
    encode([("queue", queue)].into_iter().chain(tenant.map(|it| ("tenant", it.as_str()))))
}

pub(crate) fn subject_link(subject: &Subject) -> String {
    format!("?page=timeline&{}", subject_target(subject))
}

pub(crate) fn message_link(row: i64, id: &str) -> String {
    link("timeline", &[("row", &row.to_string()), ("id", id)])
}

pub(crate) fn queue_link(queue: &str) -> String {
    link("queue", &[("name", queue)])
}

pub(crate) fn in_store(link: &str, store: Option<&str>) -> String {
    let query = Params::parse(link.trim_start_matches('?').as_bytes());
    match store.filter(|_| query.get("store").is_none()) {
        Some(store) => format!("{link}&{}", encode([("store", store)])),
        None => link.to_owned(),
    }
}
