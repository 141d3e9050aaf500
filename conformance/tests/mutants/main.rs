//! Shows that the suite can fail: each broken backend is rejected, and for the right reason.

mod flow;
mod history;
mod open_work;
mod operations;
mod ordering;
mod outbox;
mod payments;
#[path = "../../../backend-postgres/tests/conformance/harness.rs"]
mod postgres;
#[path = "../../../backend-sqlite/tests/conformance/harness.rs"]
mod sqlite;
mod transactions;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use onceward_conformance::mutation::{self, Decorator};
use onceward_conformance::{Ignored, Suite};

use self::Database::{Postgres, Sqlite};
use self::{
    flow::*, history::*, operations::*, ordering::*, outbox::*, payments::*, transactions::*,
};

const SEARCH: &str = "race::schedules_agree_with_the_model";
const PAYMENTS: &str = "race::payment_schedules_agree_with_the_model";
const ROUNDS: &str = "race::parallel_rounds_pass_their_audit";

/// The reasons accepted for a fault that leaves wrong data, since any later step may be the first
/// to notice it.
const DISAGREEMENT: &[&str] = &[
    "expected ",
    "was leased, although",
    "is due, but",
    "is gone",
    "off by",
    "committed its claim",
];

/// The database that a mutant runs on. It is Postgres when the fault needs two writers or a
/// network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Database {
    Sqlite,
    Postgres,
}

type Make = fn() -> Arc<dyn Decorator>;

/// A mutant, and the check that must reject it.
struct Expectation {
    mutant: &'static str,
    make: Make,
    database: Database,
    check: &'static str,
    /// The failure's text must contain one of these, so that an outage or a timeout does not count
    /// as a rejection.
    reasons: &'static [&'static str],
}

macro_rules! expectations {
    ($($mutant:ident, $database:ident, $check:expr => $reasons:expr;)*) => {
        const EXPECTATIONS: &[Expectation] = &[$(Expectation {
            mutant: stringify!($mutant),
            make: make::<$mutant>,
            database: $database,
            check: $check,
            reasons: $reasons,
        }),*];
    };
}

expectations! {
    CheckThenInsert, Postgres, SEARCH => &["expected InFlight, but got New"];
    ClaimCommitsAlone, Sqlite, SEARCH => DISAGREEMENT;
    AbsentKeyLocksItsGap, Postgres, "caller::a_repeatable_read_makes_no_other_key_wait" => &["the gap stayed locked"];
    CaseFoldedKeys, Sqlite, SEARCH => &["expected New, but got"];
    FingerprintIgnored, Sqlite, SEARCH => &["expected Mismatch, but got"];
    FinishWithoutFence, Sqlite, SEARCH => &["expected Lost, but got Applied"];
    PurgeIgnoresRetention, Postgres, SEARCH => DISAGREEMENT;
    PurgeTakesUnfinishedRows, Postgres, SEARCH => DISAGREEMENT;
    AcceptKeepsLosersMessages, Postgres, SEARCH => DISAGREEMENT;
    SettleWithoutFence, Sqlite, SEARCH => DISAGREEMENT;
    ExtendWithoutFence, Sqlite, SEARCH => &["Lost"];
    LeaseHidesNothing, Sqlite, SEARCH => DISAGREEMENT;
    LeaseNeverLapses, Sqlite, SEARCH => DISAGREEMENT;
    LapseForgotten, Sqlite, SEARCH => &["expected (attempts, lapsed)"];
    LockedRowCountsAsRenewed, Postgres, SEARCH => &["Busy"];
    OrderIgnored, Sqlite, SEARCH => &["an earlier message of its ordering key"];
    OrderIgnored, Postgres, ROUNDS => &["overtook"];
    CaseFoldedOrderingKeys, Sqlite, SEARCH => &["is due, but was not leased"];
    DeathDeletes, Sqlite, SEARCH => DISAGREEMENT;
    MessageOutsideTransaction, Postgres, SEARCH => DISAGREEMENT;
    MessageOutsideTransaction, Postgres, ROUNDS => &["never committed", "overtook"];
    RollbackCommits, Sqlite, SEARCH => DISAGREEMENT;
    ReadHidesTheLease, Sqlite, PAYMENTS => &["expected Some(MayHaveHappened), but got Some(Prevented)"];
    LockHidesTheLease, Sqlite, PAYMENTS => &["Compensated"];
    NewKeyIgnored, Sqlite, PAYMENTS => &["expected a new key"];
    MessagesAfterCommit, Sqlite, "faults::complete::dropped_at_every_wait" => &["left \"answered, write\""];
    SettlementApartFromCompletion, Sqlite, "faults::deliver::dropped_at_every_wait" => &["left \"processing\""];
    SettlementApartFromCompletion, Postgres, "faults::deliver::cut_at_every_round_trip" => &["left \"processing\""];
    LostCommitCountsAsDone, Postgres, "faults::complete::cut_at_every_round_trip" => &["it reported success"];
    LostCommitCountsAsUndone, Postgres, "faults::complete::cut_at_every_round_trip" => &["it committed, and yet said"];
    WorkIgnoresPauses, Sqlite, "stores::work_is_found_whenever_a_worker_has_any" => &["the queues with work"];
    WorkOnlyInFirstSchema, Sqlite, "stores::work_is_found_whenever_a_worker_has_any" => &["the work of two schemas"];
    PayloadEndsAtNul, Sqlite, "leases::a_message_is_stored_and_leased_as_given" => &["expected"];
    ByteBudgetIgnored, Sqlite, "leases::a_lease_keeps_to_its_byte_budget" => &["expected"];
    SuccessorScanSkipsUncommitted, Postgres, "ordering_races::a_removal_that_races_a_commit_frees_only_the_next_message" => &["what the head's removal freed"];
    PredecessorReadDirty, Postgres, "ordering_races::an_uncommitted_removal_holds_back_a_new_message" => &["what overtook a head under Remove"];
    PredecessorSkippedIfLocked, Postgres, "ordering_races::a_locked_head_holds_back_a_new_message" => &["what overtook a head under Hold"];
    RemovalLocksTheHead, Postgres, "ordering_races::resolving_behind_an_open_settlement_does_not_deadlock" => &["deadlock detected"];
    SharesIgnored, Sqlite, "pauses::a_paused_tenants_backlog_delays_nobody_else" => &["what ran beside the pause"];
    CaseFoldedTenants, Sqlite, "pauses::a_paused_tenants_backlog_delays_nobody_else" => &["what ran beside the pause"];
    SurveySeesOnlyTheOldest, Sqlite, "pauses::a_paused_tenants_backlog_delays_nobody_else" => &["what ran beside the pause"];
    SurveyNeedsATenant, Sqlite, SEARCH => &["is due, but was not leased"];
    EndlessPauseLost, Sqlite, "pauses::a_pause_holds_a_queue_that_has_no_messages_yet" => &["the overview"];
    ChargeIgnored, Sqlite, "charges::a_charge_spends_what_the_lease_took" => &["the version"];
    RateNotSpent, Sqlite, "charges::a_charge_spends_what_the_lease_took" => &["what was spent"];
    VersionUnchecked, Sqlite, "charges::of_leases_on_one_version_only_one_takes_anything" => &["outdated"];
    NothingCountsAsRunning, Postgres, "charges::a_message_counts_as_running_while_its_lease_is_live" => &["the messages running"];
    EntriesCommitAlone, Postgres, "history::nothing_commits_without_its_entry" => &["the attempts"];
    HistoryNotRedacted, Sqlite, "history::content_is_kept_only_if_asked_and_until_it_is_redacted" => &["the content after it"];
    SubjectIgnoresScope, Sqlite, "entries::each_choice_finds_only_its_own_entries" => &["OfSubject"];
    OnlyExpiredDeleted, Sqlite, "history::erasing_a_tenant_takes_its_messages_and_history" => &["what was erased"];
    CapUnreported, Sqlite, "counts::a_count_stops_at_its_cap_and_hides_no_other_kind" => &["the due"];
    CapIgnored, Sqlite, "counts::a_count_stops_at_its_cap_and_hides_no_other_kind" => &["the due"];
    LastRowIgnored, Sqlite, "counts::a_range_of_rows_bounds_a_listing" => &["the rows of one key"];
    SeeksOnlyExactIds, Sqlite, "counts::a_seek_names_the_next_operation" => &["the names"];
}

/// The checks in which a removal meets other work on its ordering key. None may reject a backend that
/// only takes the liberties which the contract allows there.
const LIBERAL_CHECKS: &[&str] = &[
    SEARCH,
    "ordering::an_enqueue_that_spans_the_heads_removal_strands_nothing",
    "ordering::removing_neighbours_at_once_strands_nothing",
    "ordering_races::removing_the_head_during_a_resolve_does_not_deadlock",
];

#[derive(Default)]
struct NoFault;

impl Decorator for NoFault {}

fn make<D: Decorator + Default>() -> Arc<dyn Decorator> {
    Arc::new(D::default())
}

async fn run(database: Database, check: &str, make: Make, shrinks: bool) -> Result<()> {
    match database {
        Sqlite => mutation::run::<sqlite::SqliteHarness>(check, make, shrinks).await,
        Postgres => mutation::run::<postgres::PostgresHarness<false>>(check, make, shrinks).await,
    }
}

/// Expects the check to have failed, and returns the text of its failure.
fn rejection(result: Result<()>) -> Result<String> {
    match result {
        Ok(()) => bail!("the mutant passed"),
        Err(error) if error.is::<Ignored>() => Err(error),
        Err(error) => Ok(format!("{error:#}")),
    }
}

async fn is_rejected(expectation: &Expectation) -> Result<()> {
    let text =
        rejection(run(expectation.database, expectation.check, expectation.make, false).await)?;
    // Skip the indented lines: they are a schedule's transcript, and do not give the reason.
    let mut lines = text.lines().filter(|line| !line.starts_with(' '));
    let fits = |line: &str| expectation.reasons.iter().any(|reason| line.contains(reason));
    ensure!(
        lines.any(fits) && !text.contains("still waited"),
        "rejected for another reason: {text}"
    );
    Ok(())
}

async fn a_failure_shrinks_and_names_its_seed() -> Result<()> {
    let text = rejection(run(Sqlite, SEARCH, make::<SettleWithoutFence>, true).await)?;
    let steps = text.lines().filter(|line| line.starts_with(' ')).count();
    ensure!((1..=10).contains(&steps) && text.contains("ONCEWARD_TEST_SEED="), "got: {text}");
    Ok(())
}

fn main() -> ExitCode {
    let mut suite = Suite::new();
    for expectation in EXPECTATIONS {
        let name = format!("{}::is_rejected_by::{}", expectation.mutant, expectation.check);
        suite.case(name, move || is_rejected(expectation));
    }
    for (database, check) in
        EXPECTATIONS.iter().map(|it| (it.database, it.check)).collect::<BTreeSet<_>>()
    {
        let name = format!("control::{database:?}::passes::{check}");
        suite.case(name, move || run(database, check, make::<NoFault>, true));
    }
    for check in LIBERAL_CHECKS {
        let name = format!("control::RemovalHoldsItsKey::passes::{check}");
        suite.case(name, move || run(Postgres, check, make::<RemovalHoldsItsKey>, true));
    }
    suite.case("a_failure_shrinks_and_names_its_seed", a_failure_shrinks_and_names_its_seed);
    suite.run()
}
