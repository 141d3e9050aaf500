//! Surveys of tenants, and what leases under limits record.

use std::collections::HashMap;

use onceward::Result;
use onceward::contract::sql::{Row, micros};
use onceward::contract::{Charge, LeaseRequest, MessageRow, Scan, Survey, SurveyRequest};

use crate::backend::MySql;
use crate::checkout::Link;
use crate::pools::Source;
use crate::rows::Columns;
use crate::statement::{Statement, sql};

impl MySql {
    pub(super) async fn read_survey(&self, request: &SurveyRequest) -> Result<Survey> {
        let (queue, mut survey) = (request.queue.as_str(), Survey::default());
        let (mut checkout, oldest) =
            self.open(Source::Worker, self.select_unchecked(queue, "ASC")).await?;
        let mut link = checkout.link();
        let oldest = oldest.iter().map(Columns::row_id).collect::<Result<Vec<_>>>()?;
        survey.more = self.check_order(&mut link, &oldest).await?;
        if survey.more {
            let newest = link.each(self.select_unchecked(queue, "DESC"), Columns::row_id).await?;
            self.check_order(&mut link, &newest).await?;
        }
        let mut add = async |select: Statement, survey: &mut Survey| {
            let rows = link.fetch(select.set("queue", queue)).await?;
            rows.iter().try_for_each(|row| row.survey_into(survey)).map(|()| rows.len())
        };
        match &request.scan {
            Scan::Oldest => {
                _ = add(sql!(self, "survey_oldest", limit = request.limit), &mut survey).await?
            }
            Scan::TenantsAfter(start) => {
                while let left @ 1.. = request.limit.saturating_sub(survey.lanes.len()) {
                    let last = survey.lanes.last().map(|lane| &lane.tenant).or(start.as_ref());
                    // The first name above another is that one and a zero byte.
                    let from = last.map(|name| format!("{name}\0")).unwrap_or_default();
                    if add(sql!(self, "survey_tenants", from = from, limit = left), &mut survey)
                        .await?
                        == 0
                    {
                        break;
                    }
                }
            }
        }
        add(sql!(self, "next_due"), &mut survey).await?;
        checkout.commit().await.map(|()| survey)
    }

    /// Under a charge, makes the lease's token the queue's version, and says whether it could.
    pub(super) fn take_version(&self, request: &LeaseRequest) -> Statement {
        let LeaseRequest { queue, token, charge: Some(charge), .. } = request else {
            return Statement::default();
        };
        sql!(self, "charge_version", queue = queue, token = token, version = charge.version)
    }

    pub(super) async fn record_charge(
        &self,
        link: &mut Link<'_>,
        (queue, charge): (&str, &Charge),
        taken: &[MessageRow],
    ) -> Result<()> {
        // A DELETE that asked this itself would wait for locked messages.
        let ended = link.each(sql!(self, "charge_ended", queue = queue), Columns::row_id).await?;
        let forget = sql!(self, "charge_forget", queue = queue);
        let mut writes =
            Statement::from_iter(ended.iter().map(|row| forget.clone().set("row", row)));
        let mut counts = HashMap::from([("", taken.len() as i64)]);
        let count = sql!(self, "charge_lease", queue = queue);
        for message in taken {
            let tenant = message.envelope.tenant();
            tenant.into_iter().for_each(|tenant| *counts.entry(tenant).or_default() += 1);
            writes = writes.then(
                count.clone().set("row", message.row).set("tenant", tenant.unwrap_or_default()),
            );
        }
        for spend in &charge.spends {
            let cost =
                micros(spend.each).saturating_mul(counts.get(&*spend.tenant).copied().unwrap_or(0));
            let until = spend.from.as_micros().saturating_add(cost);
            writes = writes.then(sql!(
                self,
                "charge_rate",
                queue = queue,
                tenant = &spend.tenant,
                until = until
            ));
        }
        link.fetch(writes).await.map(drop)
    }
}
