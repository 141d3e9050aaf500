//! Carries out a plan, and says what came of each part.

use std::collections::BTreeMap;

use http::StatusCode;
use onceward::admin::{Admin, Admins, Disposal, Pause, Redrive, Resolve};
use onceward::{Cancellation, Failure, Intervention, LimitScope, Status, Subject};

use super::fields;
use super::plan::{Act, Plan, name_message, name_queue, name_subject};
use crate::params::Params;
use crate::refusal::Refusal;
use crate::show;
use crate::visit::Visit;

/// Whether something was done, and what to say of it.
pub(super) type Line = (bool, String);

const GONE: &str = "it is no longer stored";
const COMPENSATED: &str = "its compensation may have run; undo that, and then use force";

fn reason(form: &Params) -> Result<&str, Refusal> {
    let reason = form.get("reason").map(str::trim).filter(|reason| !reason.is_empty());
    reason.ok_or_else(|| Refusal::invalid("Give a reason. It goes on record with your name."))
}

/// Carries out an act on queues in each store, and says where each outcome came about.
pub(super) async fn run_in_all(visit: &Visit<Admins>, plan: &Plan) -> Result<Vec<Line>, Refusal> {
    let in_one = |admin| async move { Ok(run(visit, admin, plan).await) };
    let (results, mut alike) = (visit.admin.each(in_one).await, BTreeMap::<_, Vec<_>>::new());
    for (store, result) in &results {
        let lines = match result {
            Ok(Ok(lines)) => lines.clone(),
            // What is wrong with the form is wrong in every store.
            Ok(Err(refusal)) if refusal.status == StatusCode::BAD_REQUEST => {
                return Err(Refusal::invalid(&refusal.message));
            }
            _ => vec![(false, "It failed, and may be partly done. Try again.".to_owned())],
        };
        lines.into_iter().for_each(|line| alike.entry(line).or_default().push(store.as_str()));
    }
    let say = |((is_done, text), stores): (Line, Vec<_>)| {
        (is_done, format!("{text} Stores: {}.", show::some_of(&stores)))
    };
    Ok(alike.into_iter().map(say).collect())
}

pub(super) async fn run<A>(
    visit: &Visit<A>,
    admin: Admin,
    plan: &Plan,
) -> Result<Vec<Line>, Refusal> {
    let form = &visit.params;
    let reason = reason(form)?;
    // The risk may also have arisen since the form was shown.
    if plan.risk.is_some() && form.get("understood").is_none() {
        return Err(Refusal::invalid("This could pay twice. Tick the box to go ahead."));
    }
    let admin = admin.acting_as(&visit.user.name).because(reason);
    let mut lines = Vec::new();
    if !plan.messages.is_empty() {
        lines = on_messages(&admin, plan, form).await?;
    }
    for subject in &plan.subjects {
        lines.push(line(name_subject(subject), on_subject(&admin, plan.act, subject, form).await?));
    }
    for (queue, scope) in &plan.queues {
        lines.push(line(
            name_queue(queue, scope),
            on_queue(&admin, plan.act, queue, scope, form, reason).await?,
        ));
    }
    Ok(lines)
}

/// What was done, or why nothing was.
type Told = Result<String, String>;

fn line(name: String, told: Told) -> Line {
    match told {
        Ok(done) => (true, format!("{name}: {done}.")),
        Err(why) => (false, format!("{name}: left alone, because {why}.")),
    }
}

async fn on_messages(admin: &Admin, plan: &Plan, form: &Params) -> Result<Vec<Line>, Refusal> {
    let rows: Vec<_> = plan.messages.iter().map(|message| message.row).collect();
    let how = form.get("force").into_iter().fold(Redrive::default(), |how, _| how.force());
    let how = form.get("new_key").into_iter().fold(how, |how, _| how.new_key());
    let (results, done) = match plan.act {
        Act::Discard => (admin.discard(&rows).await?, "discarded"),
        _ => (admin.redrive_with(&rows, how).await?, "redriven"),
    };
    let applied = results.iter().filter(|result| **result == Disposal::Applied).count();
    let skipped = plan.messages.iter().zip(results).filter_map(|(message, result)| {
        let why = match result {
            Disposal::Applied => return None,
            Disposal::NotDead => "it is not dead",
            Disposal::KeyMayHaveExpired => "it may have taken effect over 24 hours ago, and the provider may have forgotten its key",
            Disposal::Compensated => COMPENSATED,
            Disposal::Cancelled => "it was cancelled",
            Disposal::NotRejected => "it may have taken effect under its present key",
            _ => GONE,
        };
        Some(line(name_message(message), Err(why.to_owned())))
    });
    let total =
        (applied > 0).then(|| (true, format!("{} {done}.", show::count(applied, "message"))));
    Ok(total.into_iter().chain(skipped).collect())
}

async fn on_subject(
    admin: &Admin,
    act: Act,
    subject: &Subject,
    form: &Params,
) -> Result<Told, Refusal> {
    let refused = |status: Status| Err(format!("it is {}", show::status(&status).0));
    let (result, done) = match act {
        Act::Resolve => {
            let how = form.get("force").into_iter().fold(Resolve::default(), |how, _| how.force());
            (admin.resolve_with(subject, fields::response(form)?, how).await?, "resolved")
        }
        Act::Fail => {
            let failure = Failure::rejected(form.typed("class").unwrap_or("declined"));
            (admin.fail(subject, failure).await?, "failed")
        }
        Act::Release => (admin.release(subject).await?, "released"),
        _ => {
            return Ok(match admin.cancel(subject).await? {
                Cancellation::Prevented => Ok("cancelled, before it had any effect".into()),
                Cancellation::MayHaveHappened => {
                    Ok("cancelled, but it may have taken effect".into())
                }
                Cancellation::Refused(status) => refused(status),
                _ => Err(GONE.into()),
            });
        }
    };
    Ok(match result {
        Intervention::Applied => Ok(done.into()),
        Intervention::Refused(status) => refused(status),
        Intervention::Compensated => Err(COMPENSATED.into()),
        Intervention::Leased => Err("a worker may be calling the provider".into()),
        _ => Err(GONE.into()),
    })
}

async fn on_queue(
    admin: &Admin,
    act: Act,
    queue: &str,
    scope: &LimitScope,
    form: &Params,
    reason: &str,
) -> Result<Told, Refusal> {
    let tenant = scope.tenant();
    let told = |changed: bool, done: &str, why: &str| {
        if changed { Ok(done.into()) } else { Err(why.into()) }
    };
    Ok(match act {
        Act::Pause => {
            let pause = tenant.into_iter().fold(Pause::default().reason(reason), Pause::tenant);
            admin
                .pause(queue, fields::period(form, "for")?.into_iter().fold(pause, Pause::lasting))
                .await?;
            Ok("paused".into())
        }
        Act::Resume => told(admin.resume(queue, tenant).await?, "resumed", "it was not paused"),
        Act::Limit => {
            admin.set_limit(queue, fields::limit(form, scope.clone())?).await?;
            Ok("limited".into())
        }
        Act::ClearLimit => told(
            admin.clear_limit(queue, scope).await?,
            "its limit is cleared",
            "no operator had set a limit",
        ),
        _ => Ok(format!(
            "{} made due",
            show::count(admin.retry_now(queue, tenant).await? as usize, "message")
        )),
    })
}
