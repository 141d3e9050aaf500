//! Puts every statement, as it is sent, through Microsoft's own T-SQL parser.

use std::collections::HashSet;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use onceward::Isolation;
use onceward::admin::MessageState;
use onceward::contract::{
    Acceptance, Action, Disposition, Entries, Find, Finish, Lookup, MessageQuery, NewEntry,
    NewMessage, OperationId, SchemaName, Selection, Token, WorkQuery,
};
use onceward_conformance::{Suite, server};
use tiberius::ColumnData;

use crate::statement::session::{self, Batches};
use crate::statement::{Place, administration, flow, history, operations, outbox};

/// The most that a request may have, less the two that the driver adds.
const MAX_PARAMETERS: usize = 2098;

pub(crate) fn add(suite: &mut Suite) {
    let tools = || Ok((server("ONCEWARD_TEST_PWSH")?, server("ONCEWARD_TEST_SCRIPTDOM")?));
    suite.case_with("syntax::microsofts_parser_accepts_every_statement", tools(), async |tools| {
        let faults = parse(&tools, &every_text()?)?;
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    });
    suite.case_with("syntax::the_parser_finds_a_fault_in_any_statement", tools(), async |tools| {
        // Babelfish would take this derived table without a name.
        let spoil = |(name, text)| (name, format!("{text}\nSELECT 1 FROM (SELECT 1 AS a);"));
        let texts: Vec<_> = every_text()?.into_iter().map(spoil).collect();
        let faults = parse(&tools, &texts)?;
        for (name, _) in texts {
            ensure!(faults.iter().any(|fault| fault.starts_with(&format!("{name},"))), "{name}");
        }
        Ok(())
    });
    suite.case("syntax::the_largest_batches_fit_the_parameter_limit", async || {
        every_text().map(drop)
    });
    suite.case("syntax::long_and_short_payloads_in_any_mix_need_only_a_few_plans", async || {
        let mut plans = HashSet::new();
        for pattern in 0..1 << 10 {
            let mut messages = vec![NewMessage::default(); 10];
            for (place, message) in messages.iter_mut().enumerate() {
                message.envelope.payload = vec![0; 8000 + (pattern >> place & 1)].into();
            }
            for statement in outbox::enqueue(&messages) {
                let (text, values) = statement.render(&SchemaName::default(), Place::Lent);
                // The driver declares a longer value as varbinary(max).
                let is_long =
                    |value| matches!(value, ColumnData::Binary(Some(it)) if it.len() > 8000);
                plans.insert((text, Vec::from_iter(values.into_iter().map(is_long))));
            }
        }
        // One each for 1, 2, 4, 8 and 16 short rows, and one for a long row.
        ensure!(plans.len() == 6, "the server would cache {} plans", plans.len());
        Ok(())
    });
}

fn parse((pwsh, parser): &(String, String), texts: &[(String, String)]) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    for (name, text) in texts {
        std::fs::write(folder.path().join(format!("{name}.sql")), text)?;
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance/parse.ps1");
    let output = Command::new(pwsh)
        .envs([("POWERSHELL_TELEMETRY_OPTOUT", "1"), ("POWERSHELL_UPDATECHECK", "Off")])
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
        .args(["-NoProfile", "-NonInteractive", "-File", script, parser])
        .arg(folder.path())
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect())
}

/// Each has a name that is fit for a file. The schema is a keyword, to show that it is quoted.
fn every_text() -> Result<Vec<(String, String)>> {
    let schema = SchemaName::new("order")?;
    let batches = Batches::new("SET DEADLOCK_PRIORITY LOW");
    let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
    let begins = levels.into_iter().chain([Isolation::Default]).map(|level| batches.begin(level));
    let mut texts: Vec<_> = begins.map(|text| ("begin", text)).collect();
    texts.extend([("open", batches.open), ("commit", batches.commit)]);
    texts.extend([("rollback", batches.rollback), ("in_transaction", session::in_transaction())]);
    texts.push(("clear_context", session::clear_context("tenant's")));
    texts.push(("script", administration::script(&schema, administration::MIGRATIONS)));
    for migration in administration::MIGRATIONS {
        let batches = administration::migration(&schema, migration);
        texts.extend(batches.into_iter().map(|text| ("migration", text)));
    }
    for place in [Place::Lent, Place::Own { versioned: true }, Place::Own { versioned: false }] {
        texts.extend(statements(&schema, place)?);
    }
    Ok(texts.into_iter().zip(0..).map(|((name, text), n)| (format!("{name}_{n}"), text)).collect())
}

fn statements(schema: &SchemaName, place: Place) -> Result<Vec<(&'static str, String)>> {
    let (id, token, lease) = (OperationId::default(), Token::random(), Duration::ZERO);
    let mut ordered = NewMessage::default();
    ordered.envelope.ordering_key = Some("key".into());
    let (bare, mut full) = (Finish::default(), Finish::default());
    full.messages = vec![ordered; 1000];
    let (removal, mut change) = (Disposition::default(), Disposition::default());
    (change.action, change.fence) = (Action::Hold, Some(token));
    let (claim, request, rows, messages, control, survey) = Default::default();
    let (rewrites, ids) = (vec![Default::default(); 1000], [id; 1000]);
    let (failures, one) = ([(1, &[][..]); 1000], [NewMessage::default()]);
    let acceptances = vec![Acceptance::default(); 1000];
    let (entries, mut dead) = (vec![NewEntry::default(); 1000], MessageQuery::default());
    dead.state = Some(MessageState::Dead);

    let mut work = WorkQuery::default();
    work.schemas = vec![schema.clone(); 2];
    (work.queues, work.pauses) = (vec!["queue".into(); 3], vec!["pause".into()]);

    let mut all = vec![
        ("find_work", flow::find_work(&work)),
        ("find", operations::find(&id)),
        ("claim", operations::claim(&claim)),
        ("finish", operations::finish(&bare).0),
        ("finish", operations::finish(&full).0),
        ("renew", operations::renew(&id, token, lease)),
        ("lock", operations::lock(&id)),
        ("remove", operations::remove(&id)),
        ("lease", outbox::lease(&request)),
        ("controls", flow::controls(None)),
        ("set_control", flow::set_control(&control)),
        ("survey", flow::survey(&survey)),
        ("usage", flow::usage("queue", &[])),
        ("overdue", outbox::overdue("queue", 1)),
        ("extend", outbox::extend(&[(1, token)], lease)),
        ("busy", outbox::busy([(0, (1, token))].into_iter())),
        ("settle", outbox::settle(std::slice::from_ref(&removal))),
        ("settle", outbox::settle(std::slice::from_ref(&change))),
        ("settle", outbox::settle(&[removal, change])),
        ("lock_messages", outbox::lock_messages(Selection::Rows(&[1]))),
        ("lock_messages", outbox::lock_messages(Selection::Deciding(&id))),
        ("read_messages", outbox::read_messages(Lookup::DecidingWithId("key"))),
        ("advance_time", administration::advance_time(lease)),
        ("lock_migrations", administration::lock_migrations()),
        ("schema_version", administration::schema_version()),
        ("list_operations", administration::list_operations(&rows)),
        ("list_messages", administration::list_messages(&messages)),
        ("blocked_keys", administration::blocked_keys(1)),
        ("overview", administration::overview()),
        ("count_messages", administration::count_messages(None, 1)),
        ("count_unfinished", administration::count_unfinished(1)),
        ("row_range", administration::row_range(0, 1)),
        ("find_messages", administration::find_messages(Find::Rows(&[1]))),
        ("list_dead", administration::list_messages(&dead)),
        ("list_history", history::list(&Default::default())),
        ("redact_history", history::redact(Entries::OfSubject(1, 2))),
        ("delete_history", history::delete(Entries::Expired, 1)),
        ("purge", administration::purge(1)),
        ("diagnose", administration::diagnose()),
        ("row_numbers", administration::row_numbers()),
        ("missing_rights", administration::missing_rights(u32::MAX)),
    ];
    all.extend(operations::accept(&acceptances).next().map(|(first, _)| ("accept", first)));
    all.extend(outbox::enqueue(&one).map(|first| ("enqueue", first)));
    all.extend(outbox::enqueue(&full.messages).next().map(|first| ("enqueue", first)));
    all.extend(operations::rewrite(&rewrites).next().map(|first| ("rewrite", first)));
    all.extend(operations::redact(&ids).next().map(|first| ("redact", first)));
    all.extend(history::record(&entries).next().map(|first| ("record", first)));
    all.extend(administration::seek_operations(&ids).map(|first| ("seek_operations", first)));
    all.extend(outbox::rename(&[(1, "key")]).map(|first| ("rename_messages", first)));
    all.extend(outbox::record_failures(&failures).next().map(|first| ("record_failures", first)));

    let render = |(name, statement): (_, crate::statement::Statement<'_>)| {
        let (text, parameters) = statement.render(schema, place);
        ensure!(parameters.len() <= MAX_PARAMETERS, "{name} has {} parameters", parameters.len());
        Ok((name, text))
    };
    all.into_iter().map(render).collect()
}
