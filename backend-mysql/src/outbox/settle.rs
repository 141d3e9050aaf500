//! Changes to messages under a fence.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use onceward::Result;
use onceward::contract::sql::micros;
use onceward::contract::{Action, Disposition, Fenced, Timestamp, Token};

use super::order::{DEAD, Held, READY, UNCHECKED, neighbour};
use crate::backend::MySql;
use crate::checkout::{Link, REQUIRE_TRANSACTION};
use crate::pools::Source;
use crate::rows::Columns;
use crate::statement::{Query, Statement, one_of, sql};

type Holding = HashMap<i64, Held>;

fn by_row(rows: &[Columns]) -> Result<Holding> {
    rows.iter().map(|row| Held::read(row).map(|held| (held.row, held))).collect()
}

fn has_token(rows: &Holding, (row, token): &(i64, Token)) -> bool {
    rows.get(row).is_some_and(|it| it.token.as_deref() == Some(token.as_bytes()))
}

impl MySql {
    fn try_hold_leased(&self, leases: &[(i64, Token)]) -> Statement {
        let tokens = HashSet::<Token>::from_iter(leases.iter().map(|lease| lease.1));
        self.try_hold(&Vec::from_iter(leases.iter().map(|it| it.0)), one_of("token", tokens))
    }

    /// Tells a lease whose row was skipped from one that is lost.
    async fn fences(
        &self,
        link: &mut Link<'_>,
        leases: &[(i64, Token)],
        held: &Holding,
    ) -> Result<Vec<Fenced>> {
        let missed =
            Vec::from_iter(leases.iter().map(|it| it.0).filter(|row| !held.contains_key(row)));
        let (rows, condition) = (one_of("row_id", &missed), Statement::from("TRUE"));
        let look =
            sql!(self, "hold", rows = rows, condition = condition, lock = Statement::default());
        let seen = by_row(&link.fetch(look.only_if(!missed.is_empty())).await?)?;
        let fence = |lease| match (has_token(held, lease), has_token(&seen, lease)) {
            (true, _) => Fenced::Applied,
            (_, true) => Fenced::Busy,
            _ => Fenced::Lost,
        };
        Ok(leases.iter().map(fence).collect())
    }

    pub(super) async fn extend_leases(
        &self,
        leases: &[(i64, Token)],
        lease: Duration,
    ) -> Result<Vec<Fenced>> {
        let (mut checkout, held) = self.open(Source::Renewal, self.try_hold_leased(leases)).await?;
        let held = by_row(&held)?;
        let fences = self.fences(&mut checkout.link(), leases, &held).await?;
        let rows = one_of("row_id", leases.iter().filter(|it| has_token(&held, it)).map(|it| it.0));
        checkout.link().fetch(sql!(self, "extend", rows = rows, lease = micros(lease))).await?;
        checkout.commit().await.map(|()| fences)
    }

    pub(super) async fn apply(
        &self,
        mut link: Link<'_>,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        let leases = Vec::from_iter(dispositions.iter().filter_map(|it| Some((it.row, it.fence?))));
        let own =
            Vec::from_iter(dispositions.iter().filter(|it| it.fence.is_none()).map(|it| it.row));
        let hold = Statement::from(REQUIRE_TRANSACTION).then(self.try_hold_leased(&leases));
        let held = by_row(&link.fetch(hold.then(self.try_hold(&own, "TRUE".into()))).await?)?;
        let fences = self.fences(&mut link, &leases, &held).await?;
        let mut results: HashMap<_, _> = leases.iter().map(|it| it.0).zip(fences).collect();
        results.extend(
            own.iter().filter(|row| held.contains_key(row)).map(|row| (*row, Fenced::Applied)),
        );

        let (mut leased, mut unfenced) = (Vec::new(), Vec::new());
        for it in dispositions.iter().filter(|it| results.get(&it.row) == Some(&Fenced::Applied)) {
            match (it.action, held.get(&it.row)) {
                (Action::Remove, message) if it.fence.is_some() => leased.extend(message),
                (Action::Remove, message) => unfenced.extend(message),
                (_, Some(message)) => drop(link.execute(self.change(it, message)).await?),
                (_, None) => {}
            }
        }
        let busy = self.remove_leased(&mut link, &leased).await?;
        results.extend(busy.into_iter().map(|row| (row, Fenced::Busy)));
        self.remove_unfenced(&mut link, &unfenced).await?;
        Ok(dispositions.iter().map(|it| results.remove(&it.row).unwrap_or(Fenced::Lost)).collect())
    }

    fn change(&self, disposition: &Disposition, message: &Held) -> Query {
        let Disposition { action, tally, token, delay, due_at, .. } = disposition;
        let kept =
            token.map(|it| it.as_bytes().to_vec()).or(message.token.as_deref().map(Vec::from));
        let (stage, token, due_at, delay) = match action {
            Action::Hold | Action::Remove => (message.stage, kept, None, None),
            Action::Reschedule => (message.stage, None, *due_at, Some(micros(*delay))),
            Action::Bury => (DEAD, None, None, Some(0)),
            Action::Redrive if message.hash.is_some() => (UNCHECKED, None, None, Some(0)),
            Action::Redrive => (READY, None, None, Some(0)),
        };
        let is_redrive = *action == Action::Redrive;
        sql!(self, "change")
            .prepared()
            .bind(stage)
            .bind(token)
            .bind(due_at.map(Timestamp::as_micros))
            .bind(delay)
            .bind(is_redrive)
            .bind(is_redrive.then_some(tally.redrives))
            .bind(disposition.id.as_deref().map(str::as_bytes))
            .bind(disposition.failure.as_deref())
            .bind(tally.attempts)
            .bind(tally.failures)
            .bind(tally.lapses)
            .bind(tally.strikes)
            .bind(tally.uncertain)
            .bind(tally.first_attempt_at.map(Timestamp::as_micros))
            .bind(message.row)
    }

    fn delete(&self, rows: &[i64]) -> Statement {
        sql!(self, "delete_messages", rows = rows).only_if(!rows.is_empty())
    }

    /// Waits for nobody. It gives the messages that it left because their successors are locked.
    async fn remove_leased(&self, link: &mut Link<'_>, messages: &[&Held]) -> Result<Vec<i64>> {
        let (ordered, plain): (Vec<&Held>, Vec<_>) =
            messages.iter().partition(|it| it.hash.is_some());
        let successors = link.each(self.successors(ordered.iter().copied()), neighbour).await?;
        let pinned = self.pin(link, &successors).await?;
        let mut removed = Vec::from_iter(plain.iter().map(|it| it.row));
        let (mut ready, mut unchecked, mut busy) = (Vec::new(), Vec::new(), Vec::new());
        for (message, successor) in ordered.iter().zip(successors) {
            if successor.is_some_and(|row| !pinned.contains(&row)) {
                busy.push(message.row);
                continue;
            }
            removed.push(message.row);
            if message.stage == READY { &mut ready } else { &mut unchecked }.extend(successor);
        }
        let wake = self.move_to(UNCHECKED, &unchecked).then(self.move_to(READY, &ready));
        link.fetch(self.delete(&removed).then(wake)).await.map(|_| busy)
    }

    /// This may be an application's transaction, whose snapshot misses a successor, and in which a
    /// locking search would lock a gap. So another connection looks too, and a lease checks what is found.
    async fn remove_unfenced(&self, link: &mut Link<'_>, messages: &[&Held]) -> Result<()> {
        let delete = self.delete(&Vec::from_iter(messages.iter().map(|it| it.row)));
        let ordered = Vec::from_iter(messages.iter().copied().filter(|it| it.hash.is_some()));
        let select = self.successors(ordered.iter().copied());
        let mut successors = link.each(delete.then(select.clone()), neighbour).await?;
        if !ordered.is_empty() {
            successors.extend(self.read(Source::Beside, select, neighbour).await?);
        }
        let successors = Vec::from_iter(successors.into_iter().flatten());
        link.fetch(self.move_to(UNCHECKED, &successors)).await.map(drop)
    }
}
