//! What a form asks for, whether its user may do that, and what it risks.

use onceward::admin::{Admins, MessageInfo, MessageState};
use onceward::{LimitScope, Outcome, Status, Subject, Tenant};

use crate::params::{self, Params};
use crate::refusal::Refusal;
use crate::show::{self, MessageRow, Time};
use crate::visit::Visit;

const MAX_MESSAGES: usize = 1000;
/// Each of these takes a transaction.
const MAX_OTHERS: usize = 100;
const MAX_NAMED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Act {
    Redrive,
    Discard,
    Resolve,
    Fail,
    Release,
    Cancel,
    Pause,
    Resume,
    Limit,
    ClearLimit,
    RetryNow,
}

/// Each act's name in a form, its verb, and what follows from it.
const ACTS: [(Act, &str, &str, &str); 11] = [
    (
        Act::Redrive,
        "redrive",
        "Redrive",
        "Each gets a fresh set of attempts, and workers deliver it at once. One that was cancelled or compensated, or whose key may have expired, is skipped unless you force it.",
    ),
    (
        Act::Discard,
        "discard",
        "Discard",
        "This cannot be undone. Operations stay failed, and a late result will find nothing.",
    ),
    (
        Act::Resolve,
        "resolve",
        "Resolve",
        "Every retry will get this response, for good. The provider is not called.",
    ),
    (
        Act::Fail,
        "fail",
        "Fail",
        "It will count as having had no effect, and any compensation will run.",
    ),
    (
        Act::Release,
        "release",
        "Release",
        "The key is deleted, so a retry runs afresh and repeats what the request wrote.",
    ),
    (
        Act::Cancel,
        "cancel",
        "Cancel",
        "It will not be attempted again, and any compensation may run.",
    ),
    (
        Act::Pause,
        "pause",
        "Pause",
        "No more attempts start. Those under way finish, and deadlines still pass.",
    ),
    (Act::Resume, "resume", "Resume", "Workers deliver the backlog at once, within any limits."),
    (
        Act::Limit,
        "limit",
        "Limit",
        "All workers keep to this together, in place of the limit in the service's code.",
    ),
    (
        Act::ClearLimit,
        "clear-limit",
        "Clear the limit on",
        "The limit in the service's code applies again, if it has one.",
    ),
    (
        Act::RetryNow,
        "retry-now",
        "Retry now in",
        "Messages that are waiting for a retry fall due at once.",
    ),
];

pub(super) struct Plan {
    pub(super) act: Act,
    pub(super) name: &'static str,
    pub(super) verb: &'static str,
    pub(super) consequence: &'static str,
    /// Only the list that the act is for has anything in it.
    pub(super) messages: Vec<MessageInfo>,
    pub(super) subjects: Vec<Subject>,
    pub(super) queues: Vec<(String, LimitScope)>,
    /// Why it could pay twice, if it could.
    pub(super) risk: Option<String>,
    /// What else to know first.
    pub(super) warnings: Vec<String>,
}

impl Plan {
    /// Every target is checked against the user, both before the question and before the act.
    pub(super) async fn read(visit: &Visit) -> Result<Self, Refusal> {
        let (mut plan, targets) = Self::begin(&visit.params)?;
        let act = plan.act;
        match act {
            Act::Redrive | Act::Discard => plan.choose_messages(visit, &targets).await?,
            Act::Resolve | Act::Fail | Act::Release | Act::Cancel => {
                plan.choose_subjects(visit, &targets).await?
            }
            _ => {
                plan.choose_queues(visit, &targets)?;
                plan.warn_of_queues(visit).await?
            }
        }
        Ok(plan)
    }

    /// An act on queues, in each of many stores.
    pub(super) fn read_for_all(visit: &Visit<Admins>) -> Result<Self, Refusal> {
        let (mut plan, targets) = Self::begin(&visit.params)?;
        if !matches!(
            plan.act,
            Act::Pause | Act::Resume | Act::Limit | Act::ClearLimit | Act::RetryNow
        ) {
            return Err(Refusal::invalid("Open a store first."));
        }
        plan.choose_queues(visit, &targets)?;
        let stores = show::count(visit.admin.names().len(), "store");
        plan.warnings.push(format!(
            "This is done in each of {stores} apart, in place of any earlier pause or limit of the same. So a limit is for each store, and a store that is added later has neither."
        ));
        Ok(plan)
    }

    /// A plan with nothing in it yet, and the form's targets.
    fn begin(form: &Params) -> Result<(Self, Vec<Params>), Refusal> {
        let known = ACTS.into_iter().find(|it| form.get("act") == Some(it.1));
        let (act, name, verb, consequence) =
            known.ok_or_else(|| Refusal::invalid("There is no such act."))?;
        let targets = form.all("target").take(MAX_MESSAGES + 1);
        let targets = targets.map(|target| Params::parse(target.as_bytes())).collect();
        let (messages, subjects, queues, risk, warnings) = Default::default();
        Ok((
            Self { act, name, verb, consequence, messages, subjects, queues, risk, warnings },
            targets,
        ))
    }

    async fn choose_messages(&mut self, visit: &Visit, targets: &[Params]) -> Result<(), Refusal> {
        let rows = targets.iter().flat_map(|target| target.all("row")).map(str::parse);
        let rows: Vec<_> = rows.collect::<Result<_, _>>().map_err(|_| Refusal::not_found())?;
        check_count(rows.len(), MAX_MESSAGES)?;
        self.messages = visit.admin.messages_at(&rows).await?;
        // Another tenant's message is treated as one that is gone.
        self.messages.retain(|message| visit.user.sees_message(message));
        if self.messages.is_empty() {
            return Err(Refusal::not_found());
        }
        let uncertain = self.messages.iter().filter(|it| it.may_have_taken_effect).count();
        let why = "A redrive sends the same provider key, which is safe only if the provider honours keys \
                   and still remembers this one.";
        self.note_risk(if self.act == Act::Redrive { uncertain } else { 0 }, why);
        if self.act == Act::Discard && uncertain > 0 {
            let why = "A compensation that is held back for it will never run, so ask the provider first.";
            self.warnings.push(self.may_have_taken_effect(uncertain, why));
        }
        Ok(())
    }

    async fn choose_subjects(&mut self, visit: &Visit, targets: &[Params]) -> Result<(), Refusal> {
        check_count(targets.len(), MAX_OTHERS)?;
        let mut uncertain = 0;
        for target in targets {
            let subject = target.subject()?.filter(|subject| visit.user.sees_subject(subject));
            let subject = subject.ok_or_else(Refusal::not_found)?;
            uncertain +=
                usize::from(match visit.admin.operation(&subject).await?.map(|it| it.status) {
                    Some(Status::Failed(failure)) => failure.outcome() != Outcome::Rejected,
                    Some(Status::Processing) => {
                        let message = visit.admin.deciding_message(&subject).await?;
                        message.is_none_or(|it| {
                            it.may_have_taken_effect || it.state == MessageState::Leased
                        })
                    }
                    _ => false,
                });
            self.subjects.push(subject);
        }
        match self.act {
            Act::Release => self.note_risk(
                uncertain,
                "A retry will pay again, unless the provider still remembers its key.",
            ),
            Act::Fail | Act::Cancel => self.note_risk(
                uncertain,
                "The client is told that it failed, and may order again. Ask the provider first.",
            ),
            _ => {}
        }
        Ok(())
    }

    fn choose_queues<A>(&mut self, visit: &Visit<A>, targets: &[Params]) -> Result<(), Refusal> {
        check_count(targets.len(), MAX_OTHERS)?;
        let typed = visit.params.typed("tenant").map(Tenant::new).transpose()?;
        for target in targets {
            let tenant = target.tenant()?.or(typed.clone());
            if !visit.user.sees_tenant(tenant.as_ref()) {
                return Err(Refusal::forbidden(
                    "You may do this only for one of your own tenants.",
                ));
            }
            let is_each = target.get("each").or(visit.params.get("each")).is_some();
            let whole = if is_each { LimitScope::EachTenant } else { LimitScope::Queue };
            let queue = target.get("queue").ok_or_else(Refusal::not_found)?;
            self.queues.push((queue.to_owned(), tenant.map_or(whole, LimitScope::Tenant)));
        }
        Ok(())
    }

    async fn warn_of_queues(&mut self, visit: &Visit) -> Result<(), Refusal> {
        let typed = visit.params.typed("tenant").map(Tenant::new).transpose()?;
        if let Some(typed) = typed.filter(|typed| visit.user.sees_tenant(Some(typed)))
            && !visit.admin.has_anything_of(&typed).await?
        {
            self.warnings.push(format!(
                "Nothing of a tenant {typed} is stored. Check the spelling and the letter case."
            ));
        }
        let controls =
            if self.act == Act::Pause { visit.admin.controls().await? } else { Default::default() };
        for (queue, scope) in &self.queues {
            let tenant = scope.tenant();
            let mut pauses = controls.get(queue).into_iter().flat_map(|it| &it.pauses);
            if let Some(earlier) = pauses.find(|it| !it.by_handler && it.tenant.as_ref() == tenant)
            {
                let end =
                    earlier.until.map_or("when it is resumed".into(), |end| Time::of(end).relative);
                let (name, reason) = (name_queue(queue, scope), &earlier.reason);
                self.warnings.push(format!("{name} is paused already, and this takes the place of that pause, which would end {end}. Its reason: {reason}"));
            }
        }
        Ok(())
    }

    fn note_risk(&mut self, uncertain: usize, why: &str) {
        self.risk = (uncertain > 0).then(|| self.may_have_taken_effect(uncertain, why));
    }

    fn may_have_taken_effect(&self, uncertain: usize, why: &str) -> String {
        let which = if self.len() == 1 { "It".to_owned() } else { format!("{uncertain} of these") };
        format!("{which} may already have taken effect. {why}")
    }

    pub(super) fn len(&self) -> usize {
        self.messages.len() + self.subjects.len() + self.queues.len()
    }

    pub(super) fn title(&self) -> String {
        let noun = if self.queues.is_empty() { "operation" } else { "queue" };
        let noun = if self.messages.is_empty() { noun } else { "message" };
        format!("{} {}", self.verb, show::count(self.len(), noun))
    }

    /// The first few things that it is done to.
    pub(super) fn named(&self) -> Vec<String> {
        let messages = self.messages.iter().map(name_message);
        let queues = self.queues.iter().map(|(queue, scope)| name_queue(queue, scope));
        messages
            .chain(self.subjects.iter().map(name_subject))
            .chain(queues)
            .take(MAX_NAMED)
            .collect()
    }

    /// Whether the form may choose between the whole queue and each tenant.
    pub(super) fn is_for_whole_queues(&self) -> bool {
        self.queues.iter().all(|(_, scope)| scope.tenant().is_none())
    }

    /// Where the result can be seen.
    pub(super) fn back(&self) -> String {
        match (&self.messages[..], &self.subjects[..], &self.queues[..]) {
            ([message], ..) => MessageRow::of(message).link,
            (_, [subject], _) => params::subject_link(subject),
            (.., [(queue, _)]) => params::queue_link(queue),
            ([], [], _) => params::link("queues", &[]),
            ([], ..) => params::link("operations", &[]),
            _ => params::link("dead", &[]),
        }
    }
}

fn check_count(count: usize, most: usize) -> Result<(), Refusal> {
    match count {
        0 => Err(Refusal::invalid("Nothing was chosen. Go back, and tick at least one.")),
        count if count > most => Err(Refusal::invalid(format!("One act takes at most {most}."))),
        _ => Ok(()),
    }
}

pub(super) fn name_message(message: &MessageInfo) -> String {
    let whose = message.subject.as_ref().map_or_else(|| message.id.clone(), name_subject);
    format!("Message {} in {}: {whose}", message.row, message.queue)
}

pub(super) fn name_subject(subject: &Subject) -> String {
    let (kind, scope, key) = params::parts(subject);
    format!("{key} of {kind} {scope}")
}

pub(super) fn name_queue(queue: &str, scope: &LimitScope) -> String {
    match scope {
        LimitScope::Tenant(tenant) => format!("Tenant {tenant} of {queue}"),
        LimitScope::EachTenant => format!("Each tenant of {queue}"),
        _ => format!("All of {queue}"),
    }
}
