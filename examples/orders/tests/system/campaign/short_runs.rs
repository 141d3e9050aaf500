//! Short campaigns as tests, and proof that the audit and the check on recovery time can fail.

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use onceward_conformance::cluster::Cluster;
use onceward_conformance::{Suite, server};
use orders::Charge;
use orders::demo::Call;
use serde_json::json;

use super::audit::Evidence;
use super::outage_kind::Outage;
use super::plan::Plan;
use super::provider::{LONG, UNWANTED};
use super::record::{Action, Request};
use super::run::{Report, run};
use super::server::innodb::{MARIADB, MYSQL};
use crate::context::Engine;

/// Servers that the campaign does not start, and so does not crash.
const OTHERS: [(&str, &str); 3] = [
    ("mssql", "ONCEWARD_TEST_MSSQL_URL"),
    ("mysql", "ONCEWARD_TEST_MYSQL_URL"),
    ("mariadb", "ONCEWARD_TEST_MARIADB_URL"),
];
const CITUS: &str = "ONCEWARD_TEST_CITUS_URL";
const CRASHES: [&str; 3] = ["--duration=10s", "--fault-pause=1s", "--rounds=0"];

pub(crate) fn add_cases(suite: &mut Suite) {
    let postgres = || server(Cluster::BIN).map(|_| "postgres".to_owned());
    let url = |variable| Engine::named_by(variable).and_then(|_| server(variable));

    suite.case("campaign::finds_nothing_on_sqlite_until_the_evidence_is_altered", || async {
        notices_each_alteration(&finds_nothing("sqlite".into(), 5).await?.evidence);
        Ok(())
    });
    suite.case_with("campaign::finds_nothing_on_a_crashing_postgres", postgres(), |url| async {
        finds_nothing(url, 9).await.map(drop)
    });
    suite.case_with(
        "campaign::finds_nothing_on_three_databases_of_which_one_goes_away",
        postgres(),
        |_| async {
            let report =
                short_run(&[&CRASHES[..], &["--split"]].concat(), "--database=postgres").await?;
            assert_eq!(report.violations, [""; 0]);
            assert!(report.faults.to_string().contains("LoseOneDatabase"), "{report}");
            Ok(())
        },
    );
    suite.case_with(
        "campaign::finds_nothing_on_citus_while_the_store_moves",
        url(CITUS),
        |url| async { finds_nothing(url, 9).await.map(drop) },
    );
    for (label, variable) in OTHERS {
        suite.case_with(
            format!("campaign::finds_nothing_on_{label}"),
            url(variable),
            |url| async { finds_nothing(url, 8).await.map(drop) },
        );
        for outage in Outage::ON_ANY_SERVER {
            let name = format!("campaign::{label}_recovers_from_{outage}").replace('-', "_");
            suite.case_with(name, url(variable), move |database| recovers(database, outage));
        }
    }
    for (label, flavour) in [("mysql", MYSQL), ("mariadb", MARIADB)] {
        let name = format!("campaign::{label}_survives_crashes_and_a_new_primary");
        suite.case_with(name, server(flavour.program), move |_| async move {
            let flags = [CRASHES[0], CRASHES[1], "--outages=failover"];
            let report = short_run(&flags, &format!("--database={label}")).await?;
            ensure!(report.violations.is_empty() && report.recoveries.len() == 1, "{report}");
            ensure!(report.faults.to_string().contains("CrashDatabase"), "{report}");
            Ok(())
        });
    }
    suite.case("campaign::fails_when_keys_are_forgotten", || async {
        let violations = short_run(&CRASHES, "--forget-keys").await?.violations.join("\n");
        for violation in ["is stored 2 times", "deposits come to", "transfers come to", "had ended"]
        {
            assert!(violations.contains(violation), "{violation:?} is not among {violations}");
        }
        Ok(())
    });

    for &outage in Outage::value_variants() {
        let (name, database) = match outage {
            Outage::WriteLock => ("sqlite", Ok("sqlite".to_owned())),
            _ => ("postgres", postgres()),
        };
        let name = format!("campaign::{name}_recovers_from_{outage}").replace('-', "_");
        suite.case_with(name, database, move |database| recovers(database, outage));
    }
    suite.case("campaign::fails_when_recovery_is_late", || async {
        let report = short_run(&["--duration=0s"], "--freeze-after-outage=11s").await?;
        assert!(report.violations.iter().any(|found| found.contains("to recover")), "{report}");
        Ok(())
    });
}

async fn short_run(flags: &[&str], last: &str) -> Result<Report> {
    let short = ["", "--campaign=1", "--request-pause=200ms", last];
    Box::pin(run(&Plan::try_parse_from(short.iter().chain(flags))?)).await
}

async fn finds_nothing(database: String, kinds_of_fault: usize) -> Result<Report> {
    let report = short_run(&CRASHES, &format!("--database={database}")).await?;
    assert_eq!(report.violations, [""; 0]);
    assert_eq!(report.faults.kinds(), kinds_of_fault, "{}", report.faults);
    assert!(report.evidence.count("paid") > 0 && !report.evidence.balances.is_empty());
    let has_late_result = |it: &Request| matches!(it.action, Action::ChargeEvent { .. });
    assert!(report.evidence.requests.iter().any(has_late_result), "{report}");
    Ok(report)
}

async fn recovers(database: String, outage: Outage) -> Result<()> {
    let flags = ["--duration=0s", &format!("--outages={outage}")];
    let report = short_run(&flags, &format!("--database={database}")).await?;
    ensure!(report.violations.is_empty() && report.recoveries.len() == 1, "{report}");
    Ok(())
}

fn notices_each_alteration(clean: &Evidence) {
    // The audit has other words for an order whose client tried, too late, to cancel it.
    let is_plain = |row: &(Charge, String)| row.1 == "paid" && !row.0.sku.starts_with(UNWANTED);
    let row = clean.orders.iter().position(is_plain).unwrap();
    let order = &clean.orders[row].0;
    let call = clean.calls.iter().position(|call| call.charged && call.order == *order).unwrap();
    let request = |is: &dyn Fn(&Action) -> bool| {
        clean.requests.iter().position(|Request { action, .. }| is(action)).unwrap()
    };
    let placed =
        request(&|action| matches!(action, Action::Order { sku, .. } if *sku == order.sku));
    let deposit = request(&|action| matches!(action, Action::Deposit { .. }));
    let transfer = request(&|action| matches!(action, Action::Transfer { .. }));
    let sold = |it: &Request| matches!(it.action, Action::Sale { .. }) && it.answers[0].0 == 201;
    let sale = clean.requests.iter().position(sold).unwrap();
    let account = |at: usize| match &clean.requests[at] {
        Request {
            tenant,
            action: Action::Deposit { account, .. } | Action::Transfer { account, .. },
            ..
        } => (tenant.to_string(), account.to_string()),
        _ => unreachable!(),
    };

    let notices = |violation: &str, alter: &dyn Fn(&mut Evidence)| {
        let mut altered = clean.clone();
        alter(&mut altered);
        let found = altered.violations().join("\n");
        assert!(found.contains(violation), "expected {violation:?}, found {found:?}");
    };
    notices("is stored 0 times", &|it| drop(it.orders.remove(row)));
    notices("is stored 2 times", &|it| it.orders.push(it.orders[row].clone()));
    notices("is stored as", &|it| it.orders[row].0.tenant.push(' '));
    notices("never requested", &|it| drop(it.requests.remove(placed)));
    notices("is still pending", &|it| it.orders[row].1 = "pending".into());
    notices("failed without cause", &|it| it.orders[row].1 = "failed".into());
    notices("told that it was not", &|it| {
        it.orders[row].1 = "failed".into();
        it.requests[placed].answers.push((409, json!({ "outcome": "rejected" })));
    });
    notices("is cancelled, and was charged", &|it| it.orders[row].1 = "cancelled".into());
    notices("nobody asked to cancel", &|it| it.orders[row].1 = "cancelled".into());
    notices("should give 409", &|it| {
        it.requests[deposit].action = Action::Cancel { key: String::new(), sku: order.sku.clone() };
    });
    notices("under 2 keys", &|it| {
        it.calls.push(Call { key: "x".into(), ..it.calls[call].clone() })
    });
    notices("altered", &|it| it.calls[call].order.quantity += 1);
    notices("charged 0 times", &|it| it.calls[call].charged = false);
    notices("its client was told", &|it| it.requests[placed].answers.push((202, json!({}))));
    notices("answered alike", &|it| it.requests[placed].answers[0].0 = 404);
    notices("answered alike", &|it| it.requests[deposit].answers[1].1["balance"] = json!(-1));
    notices("chain", &|it| it.requests[deposit].answers[0].1["balance"] = json!(-1));
    notices("deposits come to", &|it| *it.balances.get_mut(&account(deposit)).unwrap() += 1);
    notices("transfers come to", &|it| *it.balances.get_mut(&account(transfer)).unwrap() += 1);
    notices("not credited once", &|it| {
        it.requests[transfer].answers.push((200, json!({ "credited": true })))
    });
    notices("was answered", &|it| it.requests[sale].answers[0].0 = 402);
    notices("is sold, and was charged 0", &|it| {
        it.calls.iter_mut().for_each(|call| call.charged = false)
    });
    notices("was started 2 times", &|it| {
        let sku = format!("{LONG}-wait");
        it.requests[placed].action = Action::Order { sku: sku.clone(), quantity: order.quantity };
        it.orders[row].0.sku = sku;
        it.calls[call].order = it.orders[row].0.clone();
        it.calls.push(it.calls[call].clone());
    });
    notices("had ended", &|it| it.late_calls += 1);
    notices("had no deposit", &|it| it.balances.extend([(Default::default(), 1)]));
    notices("messages", &|it| it.messages += 1);
    notices("one per request", &|it| it.operations -= 1);
    notices("unfinished", &|it| it.unfinished_operations += 1);
}
