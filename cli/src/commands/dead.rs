//! Redrives and discards dead messages.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use onceward::admin::{Disposal, MessageFilter, MessageState, Redrive};
use serde_json::json;

use super::suggestions;
use crate::args::Selection;
use crate::console;
use crate::database::Database;
use crate::exit::Exit;
use crate::parse::RowIds;
use crate::render::count;
use crate::report::Report;

/// The most messages that `Admin` changes in one transaction.
const BATCH: usize = 1000;
/// The most row ids to print. More would scroll the total off the screen, and `--json` has them
/// all.
const MAX_IDS_SHOWN: usize = 20;

pub(super) async fn redrive(
    database: &Database,
    selection: Selection,
    force: bool,
    new_key: bool,
) -> Result<Report> {
    let in_bulk = selection.ids.iter().map(|argument| argument.each.len()).sum::<usize>() != 1;
    let Selected { row_ids, description, note } = select(database, selection).await?;
    if !row_ids.is_empty() && (in_bulk || force || new_key) {
        let consequence = if force {
            "The provider may have forgotten a key, and then repeats its effect. A cancellation or a \
             compensation that has run is overridden."
        } else if new_key {
            "Workers will deliver at once, and the provider will take each as new."
        } else {
            "Workers will deliver at once."
        };
        database.confirm(&format!("redrive {description}"), consequence)?;
    }
    let how = if force { Redrive::default().force() } else { Redrive::default() };
    let how = if new_key { how.new_key() } else { how };
    apply_in_batches(&row_ids, "redriven", async |batch| {
        database.admin.redrive_with(batch, how).await
    })
    .await
    .map(|report| report.with_note(note))
}

pub(super) async fn discard(database: &Database, selection: Selection) -> Result<Report> {
    let Selected { row_ids, description, note } = select(database, selection).await?;
    if !row_ids.is_empty() {
        let consequence = "That cannot be undone. Where the outcome is unknown, a late result will \
                           find nothing, and a compensation that is held back will never run.";
        database.confirm(&format!("delete {description}"), consequence)?;
    }
    let report =
        apply_in_batches(&row_ids, "discarded", async |batch| database.admin.discard(batch).await);
    Ok(report.await?.with_note(note))
}

struct Selected {
    row_ids: Vec<i64>,
    /// How the confirmation prompt names the messages.
    description: String,
    /// Why no message was selected, if that is known.
    note: Option<String>,
}

/// Finds the row ids before asking for confirmation, so that a message that dies meanwhile, or dies
/// again, is left alone.
async fn select(database: &Database, selection: Selection) -> Result<Selected> {
    if !selection.ids.is_empty() {
        return by_id(database, &selection.ids).await;
    }
    let (mut row_ids, progress) = (Vec::new(), console::progress("Found {human_pos} dead"));
    let dead = MessageFilter::default().state(MessageState::Dead).limit(BATCH);
    let dead = selection.tenant.iter().fold(dead, MessageFilter::tenant);
    let mut next = Some(selection.queue.iter().fold(dead, MessageFilter::queue));
    while let Some(filter) = next {
        let page = database.admin.messages(&filter).await?;
        row_ids.extend(page.items.iter().map(|message| message.row));
        progress.set_position(row_ids.len() as u64);
        next = page.next;
    }
    let (queue, tenant) = (selection.queue.as_deref(), selection.tenant.as_ref());
    let mut description = count(row_ids.len() as u64, "dead message");
    description.extend(tenant.map(|tenant| format!(" of tenant {:?}", tenant.as_str())));
    description.extend(queue.map(|queue| format!(" of queue {queue:?}")));
    let note = suggestions::refuse_typo(
        suggestions::unknown_names(&database.admin, queue, tenant).await?,
    )?;
    Ok(Selected { row_ids, description, note })
}

async fn by_id(database: &Database, arguments: &[RowIds]) -> Result<Selected> {
    let row_ids = BTreeSet::from_iter(arguments.iter().flat_map(|argument| argument.each.clone()));
    for argument in arguments {
        if (argument.has_padded_group && row_ids.len() > 1)
            || may_be_one_number(database, argument).await?
        {
            return Err(Exit::Usage.because(
                "these ids may be one number with its digits grouped; write one id without commas \
                 or spaces, and several as separate arguments without leading zeros",
            ));
        }
    }
    let mut shown: Vec<_> = row_ids.iter().take(MAX_IDS_SHOWN).map(i64::to_string).collect();
    shown.extend((row_ids.len() > MAX_IDS_SHOWN).then(|| "...".to_owned()));
    let description =
        format!("{} ({})", count(row_ids.len() as u64, "dead message"), shown.join(", "));
    Ok(Selected { row_ids: Vec::from_iter(row_ids), description, note: None })
}

/// Whether an argument such as `101,102` may be one number with grouped digits. It counts as two
/// row ids only if both are dead messages, and 101102 is no message.
async fn may_be_one_number(database: &Database, argument: &RowIds) -> Result<bool> {
    let Some(joined) = argument.joined else { return Ok(false) };
    for id in &argument.each {
        if database.admin.message(*id).await?.is_none_or(|it| it.state != MessageState::Dead) {
            return Ok(true);
        }
    }
    Ok(argument.has_padded_group || database.admin.message(joined).await?.is_some())
}

async fn apply_in_batches(
    row_ids: &[i64],
    done: &str,
    apply: impl AsyncFn(&[i64]) -> onceward::Result<Vec<Disposal>>,
) -> Result<Report> {
    let progress = console::progress("{bar:30} {human_pos}/{human_len}");
    progress.set_length(row_ids.len() as u64);
    let (mut applied, mut skipped) = (0, Vec::new());
    for batch in row_ids.chunks(BATCH) {
        let results =
            apply(batch).await.with_context(|| format!("stopped with {applied} {done}"))?;
        for (id, result) in batch.iter().zip(results) {
            if result == Disposal::Applied { applied += 1 } else { skipped.push((*id, result)) }
        }
        progress.inc(batch.len() as u64);
    }

    let shown = skipped.iter().take(MAX_IDS_SHOWN);
    let mut text: String =
        shown.map(|(id, why)| format!("Skipped {id}: {}.\n", reason(*why).1)).collect();
    text += &format!("{} {done}, {} skipped.", count(applied, "message"), skipped.len());
    let exit = if skipped.is_empty() {
        Exit::Done
    } else if applied == 0 && skipped.iter().all(|(_, why)| *why == Disposal::NotFound) {
        Exit::NotFound
    } else {
        Exit::Refused
    };
    let hints = BTreeSet::from_iter(skipped.iter().filter_map(|(_, why)| advice(*why)));
    let hint = (!hints.is_empty()).then(|| Vec::from_iter(hints).join(" "));
    let skipped: Vec<_> =
        skipped.iter().map(|(id, why)| json!({ "id": id, "reason": reason(*why).0 })).collect();
    Ok(Report { json: json!({ done: applied, "skipped": skipped }), text, hint, exit })
}

/// Why a message was skipped, as a code for scripts and a phrase for people.
fn reason(disposal: Disposal) -> (&'static str, &'static str) {
    match disposal {
        Disposal::NotFound => ("not_found", "there is no such message"),
        Disposal::NotDead => ("not_dead", "it is not dead"),
        Disposal::KeyMayHaveExpired => (
            "key_may_have_expired",
            "it may have taken effect over 24 hours ago, and the provider may have forgotten its key",
        ),
        Disposal::Compensated => ("compensated", "its compensation may have run"),
        Disposal::Cancelled => ("cancelled", "the application cancelled it"),
        Disposal::NotRejected => ("not_rejected", "it may have taken effect under its present key"),
        _ => ("refused", "it was refused"),
    }
}

fn advice(disposal: Disposal) -> Option<&'static str> {
    Some(match disposal {
        Disposal::KeyMayHaveExpired => {
            "Ask the provider. If it acted, use `operations resolve`, or `dead discard` for a message that decides no operation; if not, add --force."
        }
        Disposal::Compensated => {
            "Make sure that what the compensation did is undone, then add --force."
        }
        Disposal::Cancelled => {
            "Ask the provider what became of a cancelled one, then use `operations resolve` or `operations fail`."
        }
        Disposal::NotRejected => {
            "If the provider says that it did not act, use `operations fail` first."
        }
        _ => return None,
    })
}
