//! Reports a name that is not in the database, and suggests similar ones that are.

use std::collections::BTreeSet;

use anyhow::Result;
use onceward::admin::{Admin, Controls, MessageFilter, OperationFilter};
use onceward::{Consumer, KeyPolicy, Subject, Tenant};

use crate::exit::Exit;
use crate::parse::bare;

/// No index lists tenants or keys, so similar names are sought in only this many pages of 1,000
/// rows.
const PAGES_SEARCHED: usize = 5;
const MAX_SUGGESTIONS: usize = 3;

pub(super) struct Unknown {
    pub(super) message: String,
    /// Whether a name exists that differs only in letter case, or in the spaces or quotes around it.
    pub(super) is_certain_typo: bool,
}

/// The tenant that owns an operation, or the consumer that owns a receipt.
pub(super) enum Owner {
    Tenant(Tenant),
    Consumer(Consumer),
}

impl Owner {
    pub(super) fn filter(&self) -> OperationFilter {
        match self {
            Self::Tenant(tenant) => OperationFilter::tenant(tenant),
            Self::Consumer(consumer) => OperationFilter::consumer(consumer),
        }
    }

    fn renamed(&self, name: &str) -> Option<Self> {
        Some(match self {
            Self::Tenant(_) => Self::Tenant(name.parse().ok()?),
            Self::Consumer(_) => Self::Consumer(name.parse().ok()?),
        })
    }

    fn subject(&self, key: &str) -> Option<Subject> {
        Some(match self {
            Self::Tenant(tenant) => {
                Subject::Operation(tenant.clone(), KeyPolicy::WIDE.parse(key).ok()?)
            }
            Self::Consumer(consumer) => Subject::Receipt(consumer.clone(), key.to_owned()),
        })
    }

    async fn exists(&self, admin: &Admin) -> Result<bool> {
        Ok(!admin.operations(&self.filter().limit(1)).await?.items.is_empty())
    }
}

/// Explains that `queue` is unknown, or returns `None` if it has messages or a worker vouches for it.
async fn unknown_queue(admin: &Admin, queue: &str) -> Result<Option<Unknown>> {
    let in_code = |it: &Controls| it.fair || it.limits.iter().any(|limit| limit.in_code);
    if admin.controls().await?.get(queue).is_some_and(in_code)
        || !admin.messages(&MessageFilter::default().queue(queue).limit(1)).await?.items.is_empty()
    {
        return Ok(None);
    }
    let mut known: BTreeSet<_> =
        admin.quick_overview().await?.queues.into_iter().map(|it| it.name).collect();
    known.remove(queue);
    Ok(Some(unknown(format!("there is no queue {queue:?} with any messages"), queue, &known)))
}

/// Explains that `tenant` is unknown, or returns `None` if it has operations or messages.
async fn unknown_tenant(admin: &Admin, tenant: &Tenant) -> Result<Option<Unknown>> {
    let is_known = async |tenant: &Tenant| -> Result<bool> {
        let messages = MessageFilter::default().tenant(tenant).limit(1);
        Ok(Owner::Tenant(tenant.clone()).exists(admin).await?
            || !admin.messages(&messages).await?.items.is_empty())
    };
    if is_known(tenant).await? {
        return Ok(None);
    }
    let sample = admin.messages(&MessageFilter::default().limit(1000)).await?.items;
    let mut known: BTreeSet<_> =
        sample.iter().flat_map(|it| &it.tenant).map(Tenant::to_string).collect();
    for spelling in spellings(tenant.as_str()).into_iter().filter_map(|it| Tenant::new(it).ok()) {
        if spelling != *tenant && is_known(&spelling).await? {
            known.insert(spelling.to_string());
        }
    }
    let message = format!("there is no tenant {:?} with any messages", tenant.as_str());
    Ok(Some(unknown(message, tenant.as_str(), &known)))
}

/// Explains the first of these names that is unknown. If one is a certain typo, it is that one.
pub(super) async fn unknown_names(
    admin: &Admin,
    queue: Option<&str>,
    tenant: Option<&Tenant>,
) -> Result<Option<Unknown>> {
    let mut found = Vec::new();
    if let Some(queue) = queue {
        found.extend(unknown_queue(admin, queue).await?);
    }
    if let Some(tenant) = tenant {
        found.extend(unknown_tenant(admin, tenant).await?);
    }
    Ok(found.into_iter().min_by_key(|unknown| !unknown.is_certain_typo))
}

/// The remark on a selection. A drained queue looks like one that never existed, so only a certain
/// typo is an error.
pub(super) fn refuse_typo(unknown: Option<Unknown>) -> Result<Option<String>> {
    match unknown {
        Some(unknown) if unknown.is_certain_typo => Err(Exit::NotFound.because(unknown.message)),
        unknown => Ok(unknown.map(|unknown| unknown.message)),
    }
}

/// Explains that `owner` is unknown, or returns `None` if it has operations or receipts.
pub(super) async fn unknown_owner(admin: &Admin, owner: &Owner) -> Result<Option<Unknown>> {
    if owner.exists(admin).await? {
        return Ok(None);
    }
    let (kind, name, things, everyone) = match owner {
        Owner::Tenant(it) => ("tenant", it.as_str(), "operations", OperationFilter::operations()),
        Owner::Consumer(it) => ("consumer", it.as_str(), "receipts", OperationFilter::receipts()),
    };
    let mut known = sample(admin, everyone, |(owner, _)| owner).await?;
    for spelling in spellings(name) {
        if let Some(other) = owner.renamed(&spelling)
            && other.exists(admin).await?
        {
            known.insert(spelling);
        }
    }
    Ok(Some(unknown(format!("there is no {kind} {name:?} with any {things}"), name, &known)))
}

/// Explains whether the owner or the key of a missing operation or receipt is wrong. `absent` is
/// the message to use if the owner exists.
pub(super) async fn unknown_subject(
    admin: &Admin,
    subject: &Subject,
    absent: String,
) -> Result<String> {
    let (owner, key) = match subject {
        Subject::Operation(tenant, key) => (Owner::Tenant(tenant.clone()), key.as_str()),
        Subject::Receipt(consumer, id) => (Owner::Consumer(consumer.clone()), id.as_str()),
        _ => return Ok(absent),
    };
    if let Some(unknown) = unknown_owner(admin, &owner).await? {
        return Ok(unknown.message);
    }
    let mut known = sample(admin, owner.filter(), |(_, key)| key).await?;
    for spelling in spellings(key) {
        if let Some(other) = owner.subject(&spelling)
            && admin.operation(&other).await?.is_some()
        {
            known.insert(spelling);
        }
    }
    Ok(unknown(absent, key, &known).message)
}

/// The names in the first pages that `filter` finds. `half` picks the owner or the key of each.
async fn sample(
    admin: &Admin,
    filter: OperationFilter,
    half: impl Fn((String, String)) -> String,
) -> Result<BTreeSet<String>> {
    let (mut names, mut next) = (BTreeSet::new(), Some(filter.limit(1000)));
    for _ in 0..PAGES_SEARCHED {
        let Some(filter) = next else { break };
        let page = admin.operations(&filter).await?;
        names.extend(page.items.into_iter().filter_map(|item| match item.subject {
            Subject::Operation(tenant, key) => Some(half((tenant.to_string(), key.to_string()))),
            Subject::Receipt(consumer, id) => Some(half((consumer.to_string(), id))),
            _ => None,
        }));
        next = page.next;
    }
    Ok(names)
}

/// The likeliest corrections, which are looked up directly and so found in a database of any size.
fn spellings(given: &str) -> BTreeSet<String> {
    let (bare, lower) = (bare(given), folded(given));
    let capitalised =
        lower.chars().take(1).flat_map(char::to_uppercase).chain(lower.chars().skip(1));
    [bare.to_owned(), bare.to_uppercase(), capitalised.collect(), lower.clone()].into()
}

fn folded(name: &str) -> String {
    bare(name).to_lowercase()
}

pub(super) fn unknown(mut message: String, given: &str, known: &BTreeSet<String>) -> Unknown {
    let given = folded(given);
    let most_edits = (given.chars().count() / 4).clamp(1, 3);
    let mut near: Vec<_> = known
        .iter()
        .map(|name| (strsim::osa_distance(&given, &folded(name)), name))
        .filter(|(edits, _)| *edits <= most_edits)
        .collect();
    near.sort_unstable();
    let names: Vec<_> =
        near.iter().take(MAX_SUGGESTIONS).map(|(_, name)| format!("{name:?}")).collect();
    if !names.is_empty() {
        message += &format!("; did you mean {}?", names.join(" or "));
    }
    Unknown { message, is_certain_typo: near.first().is_some_and(|(edits, _)| *edits == 0) }
}
