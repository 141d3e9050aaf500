//! Compares three records: the clients', the provider's and the tables'. It uses no code of Onceward's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::Result;
use orders::Charge;
use orders::demo::Call;
use serde_json::{Value, json};

use super::counts::Counts;
use super::provider::{DECLINED, LONG, RETURNED};
use super::record::{Action, Record, Request};
use crate::context::TestContext;

#[derive(Clone)]
pub(super) struct Evidence {
    pub(super) requests: Vec<Request>,
    pub(super) calls: Vec<Call>,
    pub(super) late_calls: usize,
    /// Each with its status.
    pub(super) orders: Vec<(Charge, String)>,
    /// By tenant and account.
    pub(super) balances: BTreeMap<(String, String), i64>,
    pub(super) messages: usize,
    pub(super) operations: usize,
    pub(super) unfinished_operations: usize,
}

impl Evidence {
    pub(super) async fn gather(
        context: &TestContext,
        record: &Record,
        calls: Vec<Call>,
    ) -> Result<Self> {
        let mut orders = Vec::new();
        for row in context.sql("SELECT id, tenant, sku, quantity, status FROM orders").await? {
            let [id, tenant, sku, quantity, status] = row.try_into().unwrap();
            orders.push((Charge { id, tenant, sku, quantity: quantity.parse()? }, status));
        }
        let mut balances = BTreeMap::new();
        for row in context.sql("SELECT tenant, account, balance FROM accounts").await? {
            let [tenant, account, balance] = row.try_into().unwrap();
            balances.insert((tenant, account), balance.parse()?);
        }
        let messages = context.count("onceward.messages").await?;
        let operations = context.count("onceward.operations").await?;
        // 2 is completed, and 3 is failed.
        let unfinished_operations =
            context.count("onceward.operations WHERE state NOT IN (2, 3)").await?;
        let (requests, late_calls) = (record.requests(), record.late_calls.get());
        Ok(Self {
            requests,
            calls,
            late_calls,
            orders,
            balances,
            messages,
            operations,
            unfinished_operations,
        })
    }

    pub(super) fn violations(&self) -> Vec<String> {
        let mut found = self.audit_charges();
        found.extend(self.audit_cancellations());
        found.extend(self.audit_accounts());
        let counts = [
            ("messages, which should be one per failed order", self.messages, self.count("failed")),
            ("operations, which should be one per request", self.operations, self.requests.len()),
            ("unfinished operations", self.unfinished_operations, 0),
            ("calls to the provider for requests that had ended", self.late_calls, 0),
        ];
        for (what, counted, expected) in counts {
            if counted != expected {
                found.push(format!("{what}: {counted} in place of {expected}"));
            }
        }
        found
    }

    fn audit_charges(&self) -> Vec<String> {
        let mut rows = group(self.orders.iter().map(|row| (&row.0.sku, row)));
        let mut calls = group(self.calls.iter().map(|call| (&call.order.sku, call)));
        let mut found = Vec::new();
        for request in &self.requests {
            if let Action::Sale { sku, quantity } = &request.action {
                let (id, tenant) = (request.key.clone(), request.tenant.to_owned());
                let sale = Charge { id, tenant, sku: sku.clone(), quantity: *quantity };
                let fault = audit_sale(request, &sale, &calls.remove(sku).unwrap_or_default());
                found.extend(fault.map(|fault| format!("sale {sku} {fault}")));
            }
            let Action::Order { sku, quantity } = &request.action else { continue };
            let (rows, calls) = (rows.remove(sku), calls.remove(sku));
            let fault = match rows.as_deref().unwrap_or_default() {
                [(row, _)] if (&*row.tenant, row.quantity) != (request.tenant, *quantity) => {
                    Some(format!("is stored as {row:?}"))
                }
                [(row, status)] => audit_order(request, row, status, &calls.unwrap_or_default()),
                rows => Some(format!("is stored {} times", rows.len())),
            };
            found.extend(fault.map(|fault| format!("order {sku} {fault}")));
        }
        let strays = rows.keys().chain(calls.keys());
        found.extend(strays.map(|sku| format!("order {sku} was never requested")));
        found
    }

    /// An order is cancelled if, and only if, its client was always told so.
    fn audit_cancellations(&self) -> Vec<String> {
        let cancelled = self.orders.iter().filter(|row| row.1 == "cancelled");
        let mut cancelled = BTreeSet::from_iter(cancelled.map(|row| &row.0.sku));
        let mut found = Vec::new();
        for Request { action, answers, .. } in &self.requests {
            let Action::Cancel { sku, .. } = action else { continue };
            let expected = if cancelled.remove(sku) { 204 } else { 409 };
            if answers.iter().any(|answer| answer.0 != expected) {
                found
                    .push(format!("cancelling {sku} should give {expected}, and gave {answers:?}"));
            }
        }
        found.extend(cancelled.iter().map(|sku| format!("nobody asked to cancel {sku}")));
        found
    }

    /// Each deposit saw the balance that the one before it left, so sorted they form a chain.
    fn audit_accounts(&self) -> Vec<String> {
        let (mut found, mut acknowledged) = (Vec::new(), Vec::new());
        for Request { tenant, key, action, answers } in &self.requests {
            let Action::Deposit { account, amount } = action else { continue };
            let balance = answers[0].1["balance"].as_i64().unwrap_or_default();
            let expected = (201, json!({ "account": account, "balance": balance }));
            if answers.iter().any(|answer| *answer != expected) {
                found.push(format!("deposit {key} was not always answered alike: {answers:?}"));
            }
            acknowledged.push(((tenant.to_string(), account.to_string()), (balance, *amount)));
        }
        let mut stored = self.balances.clone();
        found.extend(self.audit_transfers(&mut stored));
        for (account, mut chain) in group(acknowledged) {
            chain.sort_unstable();
            let (mut sum, mut unbroken) = (0, true);
            for (balance, amount) in chain {
                sum += amount;
                unbroken &= balance == sum;
            }
            if !unbroken {
                found.push(format!("the balances told to {account:?} do not form a chain"));
            }
            let balance = stored.remove(&account).unwrap_or(0);
            if balance != sum {
                found.push(format!("{account:?} holds {balance}, but its deposits come to {sum}"));
            }
        }
        found.extend(stored.keys().map(|account| format!("{account:?} had no deposit")));
        found
    }

    /// Takes the accounts that it has checked out of `stored`.
    fn audit_transfers(&self, stored: &mut BTreeMap<(String, String), i64>) -> Vec<String> {
        let (mut found, mut sums) = (Vec::new(), BTreeMap::<_, i64>::new());
        let [credited, repeated] = [true, false].map(|new| (200, json!({ "credited": new })));
        for Request { tenant, key, action, answers } in &self.requests {
            let Action::Transfer { account, amount } = action else { continue };
            *sums.entry((tenant.to_string(), account.to_string())).or_default() += amount;
            // The answer to the delivery that credited it may have been lost, so none need say so.
            let others: Vec<_> = answers.iter().filter(|answer| **answer != repeated).collect();
            if !(others.is_empty() || others == [&credited]) || answers.last() != Some(&repeated) {
                found.push(format!("transfer {key} was not credited once: {answers:?}"));
            }
        }
        for (account, sum) in sums {
            let balance = stored.remove(&account).unwrap_or(0);
            if balance != sum {
                found.push(format!("{account:?} holds {balance}, but its transfers come to {sum}"));
            }
        }
        found
    }

    pub(super) fn count(&self, status: &str) -> usize {
        self.orders.iter().filter(|row| row.1 == status).count()
    }
}

/// The first thing wrong with an order that is stored once.
fn audit_order(request: &Request, row: &Charge, status: &str, calls: &[&Call]) -> Option<String> {
    if let Some(fault) = audit_calls(row, calls) {
        return Some(fault);
    }
    let charges = calls.iter().filter(|call| call.charged).count();
    let (answers, last) = (&request.answers, request.answers.last()?);
    let told = |member: &str, word: &str| last.0 == 409 && last.1[member] == word;
    // A decline is conclusive, whatever became of the attempts before it.
    let declined = told("outcome", "rejected")
        && (row.sku.starts_with(DECLINED) && told("class", "provider_402")
            || row.sku.starts_with(RETURNED) && told("class", "returned"));
    // Three lapses in a row, each while the order ran alone, rightly make the worker give it up.
    let given_up =
        request.made_during_crashes() && told("class", "crash") && told("outcome", "unknown");
    let paid = json!({ "id": row.id, "sku": row.sku, "quantity": row.quantity, "status": "paid" });

    Some(match status {
        "paid" if charges != 1 => format!("is paid, and was charged {charges} times"),
        "paid" if *last != (200, paid) => format!("is paid, but its client was told {last:?}"),
        "failed" if told("outcome", "rejected") && charges > 0 => {
            "was charged, but its client was told that it was not".into()
        }
        "failed" if !declined && !given_up => format!("failed without cause: {last:?}"),
        "cancelled" if charges > 0 => "is cancelled, and was charged".into(),
        "cancelled" if !told("class", "cancelled") => {
            format!("is cancelled, but its client was told {last:?}")
        }
        "paid" | "failed" | "cancelled"
            if answers.iter().all(|answer| answer.0 == 202 || answer == last) =>
        {
            return None;
        }
        "paid" | "failed" | "cancelled" => format!("was not always answered alike: {answers:?}"),
        _ => format!("is still {status}"),
    })
}

/// The first thing wrong with a sale.
fn audit_sale(request: &Request, sale: &Charge, calls: &[&Call]) -> Option<String> {
    let charges = calls.iter().filter(|call| call.charged).count();
    let status = if sale.sku.starts_with(DECLINED) { (402, "declined") } else { (201, "paid") };
    let body =
        json!({ "id": sale.id, "sku": sale.sku, "quantity": sale.quantity, "status": status.1 });
    let (expected, answers) = ((status.0, body), &request.answers);
    // A sale is not tried again, so a flaky provider rightly leaves its outcome unknown.
    let unknown = |answer: &(u16, Value)| {
        let class = answer.1["class"].as_str().unwrap_or_default();
        let by_provider = class == "timeout" || class.starts_with("provider_");
        request.made_during_crashes()
            && by_provider
            && answer.0 == 409
            && answer.1["outcome"] == "unknown"
    };
    audit_calls(sale, calls).or_else(|| {
        if let Some(answer) = answers.iter().find(|it| **it != expected && !unknown(it)) {
            return Some(format!("was answered {answer:?}"));
        }
        let paid = answers.iter().any(|answer| answer.0 == 201);
        (paid && charges != 1).then(|| format!("is sold, and was charged {charges} times"))
    })
}

fn audit_calls(charge: &Charge, calls: &[&Call]) -> Option<String> {
    let keys = calls.iter().map(|call| &call.key).collect::<BTreeSet<_>>().len();
    if keys > 1 {
        Some(format!("reached the provider under {keys} keys"))
    } else if calls.iter().any(|call| call.order != *charge) {
        Some("reached the provider altered".into())
    } else if charge.sku.starts_with(LONG) && calls.len() > 1 {
        // No fault touches its process or its connections, so its lease has no cause to lapse.
        Some(format!("was started {} times", calls.len()))
    } else {
        None
    }
}

fn group<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

impl Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = Counts::default();
        self.requests.iter().for_each(|request| requests.add(request.action.path()));
        let declined = self
            .orders
            .iter()
            .filter(|row| [DECLINED, RETURNED].iter().any(|kind| row.0.sku.starts_with(kind)))
            .count();
        let charges = self.calls.iter().filter(|call| call.charged).count();
        writeln!(f, "Requests: {requests}")?;
        let (orders, paid, failed) = (self.orders.len(), self.count("paid"), self.count("failed"));
        writeln!(
            f,
            "Database: {orders} orders, {paid} paid, {failed} failed ({declined} declined), {} cancelled",
            self.count("cancelled")
        )?;
        write!(f, "Provider: {} calls, {charges} charges", self.calls.len())
    }
}
