//! Pauses, limits and the index of tenants.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use onceward::Result;
use onceward::contract::sql::{Row, micros};
use onceward::contract::{
    Charge, ControlChange, LeaseRequest, MessageRow, Scan, Survey, SurveyRequest, Timestamp,
    Transaction, Usage,
};
use sqlx::{SqliteConnection, query};

use crate::backend::Sqlite;
use crate::error::classify;
use crate::rows::Columns;
use crate::statements::Statements;
use crate::values::{limit, now, row_list, token};

impl Sqlite {
    pub(super) async fn write_control(&self, change: &ControlChange) -> Result<()> {
        let mut transaction = self.writers.begin_for_worker().await?;
        let named = |sql| query(sql).bind(&change.queue).bind(&change.name);
        let write = match &change.value {
            Some(value) => {
                named(self.sql.set_control()).bind(now()).bind(value).bind(change.lasts.map(micros))
            }
            None => named(self.sql.delete_control()),
        };
        write.execute(transaction.connection()).await.map_err(classify)?;
        transaction.commit().await
    }

    pub(super) async fn index_tenants(&self) -> Result<()> {
        if !self.sql.has_tenant_index.load(Relaxed) {
            let mut transaction = self.writers.begin_for_worker().await?;
            let create = query(self.sql.index_tenants()).execute(transaction.connection());
            create.await.map_err(classify)?;
            transaction.commit().await?;
            self.sql.has_tenant_index.store(true, Relaxed);
        }
        Ok(())
    }

    pub(super) async fn read_survey(&self, request: &SurveyRequest) -> Result<Survey> {
        self.index_tenants().await?;
        let (mut reader, now) = (self.writers.reader_for_worker().await?, now());
        let of_queue = |sql| query(sql).bind(now).bind(&request.queue);
        let lanes = match &request.scan {
            Scan::Oldest => of_queue(self.sql.survey_oldest()).bind(limit(request.limit)),
            Scan::TenantsAfter(tenant) => {
                of_queue(self.sql.survey_tenants()).bind(limit(request.limit)).bind(tenant)
            }
        };
        let mut survey = Survey::default();
        for select in [lanes, of_queue(self.sql.survey_next_due())] {
            for row in select.fetch_all(&mut *reader).await.map_err(classify)? {
                Columns(row).survey_into(&mut survey)?;
            }
        }
        Ok(survey)
    }

    pub(super) async fn read_usage(&self, queue: &str, tenants: &[String]) -> Result<Usage> {
        let (mut reader, mut usage) = (self.writers.reader_for_worker().await?, Usage::default());
        let tenants = serde_json::Value::from(tenants).to_string();
        let select = query(self.sql.usage()).bind(now()).bind(queue).bind(tenants);
        for row in select.fetch_all(&mut *reader).await.map_err(classify)? {
            Columns(row).usage_into(&mut usage)?;
        }
        usage.read_at = Timestamp::from_micros(now());
        Ok(usage)
    }
}

/// Makes the lease's token the queue's version, and says whether the charge had the one before.
pub(super) async fn take_version(
    sql: &Statements,
    connection: &mut SqliteConnection,
    request: &LeaseRequest,
    charge: &Charge,
) -> sqlx::Result<bool> {
    let write = query(sql.charge_version()).bind(&request.queue).bind(request.token.as_bytes());
    Ok(write.bind(token(charge.version)).execute(connection).await?.rows_affected() == 1)
}

/// Records what a lease under limits has taken.
pub(super) async fn record(
    sql: &Statements,
    connection: &mut SqliteConnection,
    (queue, charge): (&str, &Charge),
    taken: &[MessageRow],
) -> sqlx::Result<()> {
    let rows = row_list(taken.iter().map(|message| message.row));
    query(sql.charge_leases()).bind(queue).bind(rows).execute(&mut *connection).await?;
    let mut counts = HashMap::from([("", taken.len() as i64)]);
    for tenant in taken.iter().filter_map(|message| message.envelope.tenant()) {
        *counts.entry(tenant).or_default() += 1;
    }
    for spend in &charge.spends {
        let count = counts.get(&*spend.tenant).copied().unwrap_or(0);
        let until = spend.from.as_micros() + micros(spend.each) * count;
        let write = query(sql.charge_rate()).bind(queue).bind(&spend.tenant).bind(until);
        write.execute(&mut *connection).await?;
    }
    Ok(())
}
