//! `operations` and `inbox`. A receipt is an operation with another kind of name.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use onceward::admin::{OperationFilter, Resolve, StatusKind};
use onceward::{
    Cancellation, Failure, Intervention, KeyPolicy, OperationInfo, Outcome, Response, Subject,
    Tenant,
};
use serde_json::json;

use super::history;
use super::suggestions::{self, Owner};
use crate::args::{
    Inbox, OperationList, OperationName, Operations, ReceiptName, Status, StoreName,
};
use crate::database::Database;
use crate::exit::Exit;
use crate::report::Report;
use crate::to_json::{self, Content};
use crate::{console, parse, render};

const OPERATIONS: &[(&str, &str)] = &[
    ("TENANT", "/tenant"),
    ("KEY", "/key"),
    ("STATUS", "/status"),
    ("CREATED", "/created_at"),
    ("RESPONSE", "/response/status"),
    ("FAILURE", "/failure/class"),
    ("OUTCOME", "/failure/outcome"),
];
const RECEIPTS: &[(&str, &str)] = &[
    ("CONSUMER", "/consumer"),
    ("MESSAGE ID", "/message_id"),
    ("STATUS", "/status"),
    ("CREATED", "/created_at"),
    ("TYPE", "/type"),
    ("FAILURE", "/failure/class"),
];
const REDACTION: &str = "The content is gone for good, with any dead deciding message and any \
                         compensation that is held back.";

enum AdminAction {
    Resolve(Response, Resolve),
    Fail(Failure),
    Release,
    Revoke,
    Redact,
}

pub(super) async fn on_operations(database: &Database, command: Operations) -> Result<Report> {
    let subject = |name: OperationName| Subject::Operation(name.tenant, name.key);
    match command {
        Operations::List { tenant, list: options } => {
            let (owner, all) = (tenant.map(Owner::Tenant), OperationFilter::operations());
            list(database, owner, all, options, "operations", OPERATIONS).await
        }
        Operations::Show { name, timeline } => show(database, &subject(name), timeline).await,
        Operations::Cancel(name) => cancel(database, &subject(name)).await,
        Operations::Resolve { name, answer, notify, force } => {
            let how = if force { Resolve::default().force() } else { Resolve::default() };
            let how = notify.into_iter().fold(how, Resolve::notify);
            apply(
                database,
                &subject(name),
                AdminAction::Resolve(super::response::build(answer)?, how),
            )
            .await
        }
        Operations::Fail { name, class, detail } => {
            let failure = Failure::rejected(&class).with_detail(detail);
            apply(database, &subject(name), AdminAction::Fail(failure)).await
        }
        Operations::Release(name) => apply(database, &subject(name), AdminAction::Release).await,
        Operations::StandaloneKey { name, store } => {
            standalone_key(database, &subject(name), store).await
        }
        Operations::Revoke(name) => apply(database, &subject(name), AdminAction::Revoke).await,
        Operations::Redact { tenant, key: Some(key), .. } => {
            apply(database, &Subject::Operation(tenant, key), AdminAction::Redact).await
        }
        Operations::Redact { tenant, key: None, .. } => redact_tenant(database, &tenant).await,
    }
}

pub(super) async fn on_receipts(database: &Database, command: Inbox) -> Result<Report> {
    let subject = |name: ReceiptName| Subject::Receipt(name.consumer, name.message_id);
    match command {
        Inbox::List { consumer, list: options } => {
            let (owner, all) = (consumer.map(Owner::Consumer), OperationFilter::receipts());
            list(database, owner, all, options, "receipts", RECEIPTS).await
        }
        Inbox::Show { name, timeline } => show(database, &subject(name), timeline).await,
        Inbox::Release(name) => apply(database, &subject(name), AdminAction::Release).await,
        Inbox::StandaloneKey { name, store } => {
            standalone_key(database, &subject(name), store).await
        }
        Inbox::Revoke(name) => apply(database, &subject(name), AdminAction::Revoke).await,
        Inbox::Redact(name) => apply(database, &subject(name), AdminAction::Redact).await,
    }
}

async fn list(
    database: &Database,
    owner: Option<Owner>,
    all: OperationFilter,
    options: OperationList,
    name: &str,
    columns: &[(&str, &str)],
) -> Result<Report> {
    let mut filter = owner.as_ref().map_or(all, Owner::filter).limit(options.limit.rows.into());
    filter = options.status.map(Into::into).into_iter().fold(filter, OperationFilter::status);
    filter = options.period.since.into_iter().fold(filter, OperationFilter::since);
    filter = options.period.until.into_iter().fold(filter, OperationFilter::until);
    if let Some(cursor) = options.after {
        let last = read_cursor(cursor.trim()).ok_or_else(|| {
            Exit::Usage.because("--after takes the cursor that the last page printed")
        })?;
        filter = filter.after(&last);
    }
    let _progress = console::progress("Searching");
    let page = database.admin.operations(&filter).await?;
    let next = page.next.and(page.items.last()).map(|last| cursor(&last.subject));
    let items = page.items.iter().map(|item| to_json::operation(item, Content::Without));
    let unknown = match &owner {
        Some(owner) if page.items.is_empty() => {
            suggestions::unknown_owner(&database.admin, owner).await?
        }
        _ => None,
    };
    Ok(Report::page(name, items.collect(), columns, next.into())
        .with_note(unknown.map(|it| it.message)))
}

/// The value for `--after`, encoded so that it needs no quoting in a shell.
fn cursor(subject: &Subject) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(to_json::subject(subject).to_string())
}

fn read_cursor(cursor: &str) -> Option<Subject> {
    let value: serde_json::Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
    let text = |name: &str| value.get(name)?.as_str();
    Some(match text("tenant") {
        Some(tenant) => {
            Subject::Operation(tenant.parse().ok()?, KeyPolicy::WIDE.parse(text("key")?).ok()?)
        }
        None => Subject::Receipt(text("consumer")?.parse().ok()?, text("message_id")?.to_owned()),
    })
}

async fn show(database: &Database, subject: &Subject, with_timeline: bool) -> Result<Report> {
    // History can outlast its operation.
    if with_timeline && let Some(timeline) = database.admin.timeline(subject).await? {
        return Ok(history::report(to_json::subject(subject), &timeline));
    }
    let operation = find(database, subject).await?;
    if with_timeline && let Some(timeline) = database.admin.timeline(&operation.subject).await? {
        return Ok(history::report(to_json::subject(&operation.subject), &timeline));
    }
    let mut value = to_json::operation(&operation, Content::With);
    if let Some(message) = database.admin.deciding_message(&operation.subject).await? {
        value["message"] = to_json::message(&message, Content::Without);
    }
    let text = render::details(history::OPERATION, &value);
    let hint = Some("--timeline shows each message and attempt.".to_owned());
    Ok(Report { hint: hint.filter(|_| value["message"].is_object()), ..Report::new(value, text) })
}

async fn cancel(database: &Database, subject: &Subject) -> Result<Report> {
    let subject = &find(database, subject).await?.subject;
    let (name, consequence) = (
        name(subject),
        "It will not be attempted again, but an attempt may \
        already have taken effect. If its message asks for compensation, that may run.",
    );
    database.confirm(&format!("cancel the {name}"), consequence)?;
    let (outcome, text) = match database.admin.cancel(subject).await? {
        Cancellation::Prevented => ("rejected", "It has had no effect."),
        Cancellation::MayHaveHappened => ("unknown", "It may have taken effect; ask the provider."),
        Cancellation::Refused(status) => {
            let status = to_json::status(&status);
            return Err(Exit::Refused.because(format!("cannot cancel the {name}: it is {status}")));
        }
        _ => return Err(just_deleted(subject)),
    };
    Ok(Report::new(
        json!({ "cancelled": 1, "outcome": outcome }),
        format!("The {name} was cancelled. {text}"),
    ))
}

async fn standalone_key(
    database: &Database,
    subject: &Subject,
    store: StoreName,
) -> Result<Report> {
    let subject = find(database, subject).await?.subject;
    let key = database.admin.standalone_key(&subject, &store.store_name).await?;
    let key = key.ok_or_else(|| just_deleted(&subject))?;
    let hint = format!(
        "That holds if it ran standalone, in a store named {:?}. A message has a key of its own.",
        store.store_name
    );
    Ok(Report { hint: Some(hint), ..Report::new(json!({ "provider_key": key }), key) })
}

fn just_deleted(subject: &Subject) -> anyhow::Error {
    Exit::NotFound.because(format!("the {} has just been deleted", name(subject)))
}

async fn apply(database: &Database, subject: &Subject, action: AdminAction) -> Result<Report> {
    let (verb, done, consequence) = match &action {
        AdminAction::Resolve(response, _) => (
            "resolve",
            "resolved",
            format!(
                "Every retry will get this {}, for good. The application is told only if a stored \
                 message asks for that, or with --notify.",
                response.status()
            ),
        ),
        AdminAction::Fail(_) => (
            "fail",
            "failed",
            "It will count as having had no effect, so make sure that the provider does not have it \
             pending. If its message is still stored and asks for compensation, that will run."
                .into(),
        ),
        AdminAction::Release => (
            "release",
            "released",
            "A retry will run afresh, and repeat any effect that it had. A compensation that is held \
             back will never run."
                .into(),
        ),
        AdminAction::Revoke => (
            "revoke",
            "revoked",
            "Its holder can store nothing more, but a call that it has sent may still take effect."
                .into(),
        ),
        AdminAction::Redact => ("redact", "redacted", REDACTION.into()),
    };
    let (subject, status) = match find(database, subject).await {
        Ok(found) => (found.subject, to_json::status(&found.status)),
        // History can outlast its operation.
        Err(_)
            if matches!(action, AdminAction::Redact)
                && database.admin.timeline(subject).await?.is_some() =>
        {
            (subject.clone(), "history of the")
        }
        Err(error) => return Err(error),
    };
    let (subject, name) = (&subject, name(&subject));
    database.confirm(&format!("{verb} the {status} {name}"), &consequence)?;
    let intervention = match action {
        AdminAction::Resolve(response, how) => {
            database.admin.resolve_with(subject, response, how).await?
        }
        AdminAction::Fail(failure) => database.admin.fail(subject, failure).await?,
        AdminAction::Release => database.admin.release(subject).await?,
        AdminAction::Revoke => database.admin.revoke(subject).await?,
        AdminAction::Redact => database.admin.redact(subject).await?,
    };
    match intervention {
        Intervention::Applied => {
            Ok(Report::new(json!({ done: 1 }), format!("The {name} was {done}.")))
        }
        Intervention::Refused(status) => {
            let advice = match &status {
                onceward::Status::Running => "; if it has hung, revoke it first",
                onceward::Status::Failed(it) if it.outcome() == Outcome::Rejected => {
                    ", and already counts as rejected"
                }
                _ => "",
            };
            let status = to_json::status(&status);
            Err(Exit::Refused.because(format!("cannot {verb} the {name}: it is {status}{advice}")))
        }
        Intervention::Compensated => Err(Exit::Refused.because(format!(
            "cannot {verb} the {name}: its compensation may have run; undo that, then add --force"
        ))),
        Intervention::Leased => Err(Exit::Refused.because(format!(
            "cannot {verb} the {name}: a worker may be calling the provider; once that attempt has \
             ended, ask the provider again"
        ))),
        _ => Err(just_deleted(subject)),
    }
}

async fn redact_tenant(database: &Database, tenant: &Tenant) -> Result<Report> {
    let admin = &database.admin;
    // A tenant whose keys have all expired can still have messages and history.
    let mut unknown = suggestions::unknown_owner(admin, &Owner::Tenant(tenant.clone())).await?;
    if unknown.is_some() && admin.has_anything_of(tenant).await? {
        unknown = None;
    }
    if let Some(unknown) = unknown {
        return Err(Exit::NotFound.because(unknown.message));
    }
    let what = format!(
        "redact every finished operation of tenant {:?}, and delete its dead messages and its history,",
        tenant.as_str()
    );
    database.confirm(&what, REDACTION)?;
    let _progress = console::progress("Redacting");
    let counts = admin.redact_tenant(tenant).await?;
    let json = json!({
        "redacted": counts.redacted,
        "unfinished": counts.unfinished,
        "messages": counts.messages,
        "undelivered": counts.undelivered,
        "history": counts.history,
    });
    let text = format!(
        "Redacted {}. Deleted {} and {} of history.",
        render::count(counts.redacted, "operation"),
        render::count(counts.messages, "more dead message"),
        render::count(counts.history, "record"),
    );
    let mut report = Report::new(json, text);
    if counts.unfinished + counts.undelivered > 0 {
        report.text += &format!(
            " Run this again later for {} still unfinished, and {} still to be delivered.",
            counts.unfinished,
            render::count(counts.undelivered, "message")
        );
        report.exit = Exit::Refused;
    }
    Ok(report)
}

async fn find(database: &Database, subject: &Subject) -> Result<OperationInfo> {
    let mut found = database.admin.operation(subject).await?;
    if let (None, Subject::Receipt(consumer, id)) = (&found, subject) {
        let trimmed = Subject::Receipt(consumer.clone(), parse::without_line_end(id).to_owned());
        found = database.admin.operation(&trimmed).await?;
    }
    if let Some(found) = found {
        return Ok(found);
    }
    let absent = format!("there is no {}", name(subject));
    Err(Exit::NotFound
        .because(suggestions::unknown_subject(&database.admin, subject, absent).await?))
}

/// Names the subject in a sentence. Debug quoting shows stray spaces, and escapes control codes.
fn name(subject: &Subject) -> String {
    match subject {
        Subject::Operation(tenant, key) => {
            format!("operation {:?} of tenant {:?}", key.as_str(), tenant.as_str())
        }
        Subject::Receipt(consumer, id) => {
            format!("receipt {id:?} of consumer {:?}", consumer.as_str())
        }
        other => format!("{other:?}"),
    }
}

impl From<Status> for StatusKind {
    fn from(status: Status) -> Self {
        match status {
            Status::Running => Self::Running,
            Status::Processing => Self::Processing,
            Status::Completed => Self::Completed,
            Status::Failed => Self::Failed,
        }
    }
}
