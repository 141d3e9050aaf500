//! The doctor's findings.

use askama::Template;
use onceward::admin::{Finding, Severity};

use crate::show::Badge;
use crate::visit::{Frame, Page, Visit};

#[derive(Template)]
#[template(path = "doctor.html")]
struct Doctor<'a> {
    frame: Frame<'a>,
    findings: Vec<(Badge, Finding)>,
}

pub(super) async fn page(visit: &Visit) -> Page {
    visit.require_all_tenants()?;
    let mut findings = visit.admin.diagnose().await?;
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let graded = findings.into_iter().map(|finding| match finding.severity {
        Severity::Ok => (Badge("ok", "good"), finding),
        Severity::Warning => (Badge("warning", "warn"), finding),
        _ => (Badge("critical", "bad"), finding),
    });
    // Some checks take locks for a moment, so they run only when asked.
    let frame = Frame { live: false, ..visit.frame("doctor", "Doctor") };
    Ok(Doctor { frame, findings: graded.collect() }.render()?)
}
