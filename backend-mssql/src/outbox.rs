use std::collections::HashSet;
use std::time::Duration;

use onceward::Result;
use onceward::contract::sql::Row;
use onceward::contract::{
    Action, ControlChange, ControlRow, Disposition, Entries, Fenced, LeaseRequest, Leased, Lookup,
    MessageRow, NewEntry, NewMessage, Outbox, Selection, Survey, SurveyRequest, Token, Usage, Work,
    WorkQuery, async_trait,
};

use crate::backend::Mssql;
use crate::client::{Client, Reply};
use crate::statement::{Statement, flow, history, outbox as statement};

#[async_trait]
impl Outbox for Mssql {
    async fn enqueue(&self, client: &mut Client, messages: &[NewMessage]) -> Result<()> {
        self.run_all_on(client, statement::enqueue(messages)).await
    }

    async fn lease(&self, request: &LeaseRequest) -> Result<Leased> {
        let reply = self.run_for_worker(statement::lease(request)).await?;
        let mut taken = reply.messages()?;
        taken.sort_unstable_by_key(|message| (message.due_at, message.row));

        let outlook = reply.row("checked")?;
        let next_due = outlook.period("next_due")?;
        let cut_short = match request.shares.is_empty() {
            true => (1..request.limit).contains(&taken.len()) && next_due == Some(Duration::ZERO),
            false => {
                outlook.integer("found")?.is_some_and(|found| found > taken.len() as i64)
                    && !taken.is_empty()
            }
        };
        let mut leased = Leased::default();
        leased.more = cut_short || outlook.flag("checked")?;
        // What is due already and was not taken is locked, and may stay so.
        leased.next_due = next_due.filter(|wait| !wait.is_zero());
        leased.messages = taken;
        Ok(leased)
    }

    async fn extend(&self, leases: &[(i64, Token)], lease: Duration) -> Result<Vec<Fenced>> {
        let reply = self.run_reserved(statement::extend(leases, lease)).await?;
        let applied = reply.rows("row_id").map(|row| {
            Ok((row.number("row_id")?, Token::from_slice(&row.required("token", Row::bytes)?)?))
        });
        let applied: HashSet<(i64, Token)> = applied.collect::<Result<_>>()?;
        let mut results = outcomes(leases.iter().map(|lease| applied.contains(lease)));
        if let Some(probe) = probe(&results, leases.iter().copied().map(Some)) {
            mark_busy(&mut results, &self.run_reserved(probe).await?)?;
        }
        Ok(results)
    }

    async fn settle(
        &self,
        client: &mut Client,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        let reply = self.run_on(client, statement::settle(dispositions)).await?;
        let applied = reply.rows("row_id").map(|row| row.number("row_id"));
        let applied: HashSet<i64> = applied.collect::<Result<_>>()?;
        let failures: Vec<_> = dispositions
            .iter()
            .filter(|one| one.action != Action::Remove && applied.contains(&one.row))
            .filter_map(|one| Some((one.row, one.failure.as_deref()?)))
            .collect();
        self.run_all_on(client, statement::record_failures(&failures)).await?;
        let renamed = dispositions.iter().filter(|one| applied.contains(&one.row));
        let ids: Vec<_> = renamed.filter_map(|one| Some((one.row, one.id.as_deref()?))).collect();
        self.run_all_on(client, statement::rename(&ids)).await?;

        let mut results = outcomes(dispositions.iter().map(|one| applied.contains(&one.row)));
        let leases = dispositions.iter().map(|one| Some((one.row, one.fence?)));
        if let Some(probe) = probe(&results, leases) {
            mark_busy(&mut results, &self.run_on(client, probe).await?)?;
        }
        Ok(results)
    }

    async fn lock_messages(
        &self,
        client: &mut Client,
        selection: Selection<'_>,
    ) -> Result<Vec<MessageRow>> {
        self.run_on(client, statement::lock_messages(selection)).await?.messages()
    }

    async fn read_messages(
        &self,
        client: &mut Client,
        lookup: Lookup<'_>,
    ) -> Result<Vec<MessageRow>> {
        self.run_on(client, statement::read_messages(lookup)).await?.messages()
    }

    async fn record(&self, client: &mut Client, entries: &[NewEntry]) -> Result<()> {
        self.run_all_on(client, history::record(entries)).await
    }

    async fn redact_history(&self, client: &mut Client, entries: Entries) -> Result<()> {
        self.run_on(client, history::redact(entries)).await.map(drop)
    }

    async fn overdue(&self, queue: &str, limit: usize) -> Result<Vec<MessageRow>> {
        self.run_for_worker(statement::overdue(queue, limit)).await?.messages()
    }

    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        self.run_for_worker(flow::controls(queue)).await?.rows("set_at").map(Row::control).collect()
    }

    async fn find_work(&self, query: &WorkQuery) -> Result<Vec<Work>> {
        self.run_for_worker(flow::find_work(query))
            .await?
            .rows("schema_name")
            .map(Row::work)
            .collect()
    }

    async fn set_control(&self, change: &ControlChange) -> Result<()> {
        self.run_for_worker(flow::set_control(change)).await.map(drop)
    }

    async fn survey(&self, request: &SurveyRequest) -> Result<Survey> {
        let (reply, mut survey) =
            (self.run_for_worker(flow::survey(request)).await?, Survey::default());
        reply.all().try_for_each(|row| row.survey_into(&mut survey)).map(|()| survey)
    }

    async fn usage(&self, queue: &str, tenants: &[String]) -> Result<Usage> {
        let (reply, mut usage) =
            (self.run_for_worker(flow::usage(queue, tenants)).await?, Usage::default());
        reply.all().try_for_each(|row| row.usage_into(&mut usage)).map(|()| usage)
    }
}

fn outcomes(applied: impl Iterator<Item = bool>) -> Vec<Fenced> {
    applied.map(|applied| if applied { Fenced::Applied } else { Fenced::Lost }).collect()
}

/// The statement that finds which of the leases that seem lost are only locked, if any seem lost.
fn probe(
    results: &[Fenced],
    leases: impl Iterator<Item = Option<(i64, Token)>>,
) -> Option<Statement<'static>> {
    let missed = results.iter().zip(leases).enumerate().filter_map(|(n, (result, lease))| {
        lease.filter(|_| *result == Fenced::Lost).map(|lease| (n, lease))
    });
    let mut missed = missed.peekable();
    missed.peek().is_some().then(|| statement::busy(missed))
}

fn mark_busy(results: &mut [Fenced], reply: &Reply) -> Result<()> {
    for row in reply.rows("n") {
        if let Some(result) = results.get_mut(row.number::<usize>("n")?) {
            *result = Fenced::Busy;
        }
    }
    Ok(())
}
