//! A lease finds due messages by a plain read, and locks them by their row ids. Skipping a locked row
//! through another index would lock its entry there, and stop that row's holder.

use std::collections::HashMap;

use onceward::Result;
use onceward::contract::sql::{Row, batches, micros};
use onceward::contract::{Cursor, LeaseRequest, Leased, Timestamp};

use crate::backend::MySql;
use crate::checkout::Link;
use crate::pools::Source;
use crate::rows::Columns;
use crate::statement::{Statement, one_of, sql};

/// How many more messages than it still wants each round reads. Only locked ones lead to a second.
const LOOK_AHEAD: [usize; 10] = [0, 16, 256, 1000, 1000, 1000, 1000, 1000, 1000, 1000];

/// The search for one share's messages, or for the whole queue's.
struct Search<'r> {
    tenant: Option<&'r str>,
    limit: usize,
    after: Cursor,
    is_exhausted: bool,
    /// Each message's place and size.
    locked: Vec<(Cursor, usize)>,
}

fn place(row: &Columns) -> Result<Cursor> {
    let mut cursor = Cursor::default();
    (cursor.visible_at, cursor.row) = (row.required("visible_at", Row::time)?, row.row_id()?);
    Ok(cursor)
}

impl MySql {
    pub(super) async fn take(&self, request: &LeaseRequest) -> Result<Leased> {
        let (queue, mut leased) = (request.queue.as_str(), Leased::default());
        let first = self.take_version(request).then(self.select_unchecked(queue, "ASC"));
        let (mut checkout, mut rows) = self.open(Source::Worker, first).await?;
        if request.charge.is_some() && (rows.is_empty() || !rows.remove(0).flag("is_ours")?) {
            leased.more = true;
            return checkout.rollback().await.map(|()| leased);
        }
        let mut link = checkout.link();
        let unchecked = rows.iter().map(Columns::row_id).collect::<Result<Vec<_>>>()?;
        leased.more = self.check_order(&mut link, &unchecked).await?;

        let locked = self.lock_due(&mut link, request).await?;
        let fitting = batches(&locked, request.limit, request.max_bytes, |it| it.1).next();
        let due: HashMap<_, _> = fitting.into_iter().flatten().map(|it| (it.0.row, it.0)).collect();
        leased.more |= due.len() < locked.len();
        if due.is_empty() {
            let next = link.fetch(sql!(self, "next_due", queue = queue)).await?;
            leased.next_due = next.first().map(|row| row.period("next_due")).transpose()?.flatten();
        } else {
            let (rows, lease) = (one_of("row_id", due.keys()), micros(request.lease));
            let take = sql!(self, "lease", rows = rows, token = request.token, lease = lease);
            leased.messages = link.each(take, Row::message).await?;
        }
        for message in &mut leased.messages {
            message.due_at = due.get(&message.row).map(|place| place.visible_at);
        }
        leased.messages.sort_by_key(|message| (message.due_at, message.row));
        leased.cursor = due.values().max().copied().filter(|_| request.shares.is_empty());
        if let Some(charge) = &request.charge {
            self.record_charge(&mut link, (queue, charge), &leased.messages).await?;
        }
        checkout.commit().await.map(|()| leased)
    }

    /// The places and sizes of the messages that it locked, share by share.
    async fn lock_due(
        &self,
        link: &mut Link<'_>,
        request: &LeaseRequest,
    ) -> Result<Vec<(Cursor, usize)>> {
        let mut start = Cursor::default();
        start.visible_at = Timestamp::from_micros(-i64::MAX);
        let search = |tenant, limit, after| Search {
            tenant,
            limit,
            after,
            is_exhausted: false,
            locked: Vec::new(),
        };
        let mut searches = match &request.shares[..] {
            [] => vec![search(None, request.limit, request.after.unwrap_or(start))],
            shares => shares.iter().map(|it| search(Some(&*it.tenant), it.limit, start)).collect(),
        };
        let templates = [sql!(self, "due"), sql!(self, "due_of_tenant")];
        for extra in LOOK_AHEAD {
            let mut open: Vec<_> = searches
                .iter_mut()
                .filter(|it| !it.is_exhausted && it.locked.len() < it.limit)
                .collect();
            if open.is_empty() {
                break;
            }
            let extra = extra / open.len();
            let wanted = Vec::from_iter(open.iter().map(|it| it.limit - it.locked.len() + extra));
            let select = |(number, search): (usize, &&mut Search<'_>)| {
                let template = templates[usize::from(search.tenant.is_some())].clone();
                let chosen = template.set("queue", &request.queue).set("tenant", search.tenant);
                let placed =
                    chosen.set("time", search.after.visible_at).set("row", search.after.row);
                placed.set("number", number).set("limit", wanted[number])
            };
            let selects = Statement::from_iter(open.iter().enumerate().map(select));
            let seen =
                link.each(selects, |row| Ok((row.number::<usize>("number")?, place(row)?))).await?;
            let lock =
                sql!(self, "lock_due", rows = one_of("row_id", seen.iter().map(|it| it.1.row)));
            let read =
                |row: &Columns| Ok((row.row_id()?, (place(row)?, row.number::<usize>("size")?)));
            let mut locked: HashMap<_, _> =
                link.each(lock.only_if(!seen.is_empty()), read).await?.into_iter().collect();
            open.iter_mut().for_each(|search| search.is_exhausted = true);
            for of_one in seen.chunk_by(|one, next| one.0 == next.0) {
                let (number, last) = of_one[of_one.len() - 1];
                let (Some(search), Some(wanted)) = (open.get_mut(number), wanted.get(number))
                else {
                    continue;
                };
                (search.after, search.is_exhausted) = (last, of_one.len() < *wanted);
                // Another worker may have moved a message that an earlier round then locked.
                search.locked.iter().for_each(|it| _ = locked.remove(&it.0.row));
                search.locked.extend(of_one.iter().filter_map(|it| locked.remove(&it.1.row)));
                search.locked.truncate(search.limit);
            }
        }
        Ok(searches.into_iter().flat_map(|search| search.locked).collect())
    }
}
