//! The forms that change something. Each is sent twice: to be shown what it will do, and to do it.

mod fields;
mod plan;
mod run;

use askama::Template;
use http::StatusCode;
use onceward::admin::Admins;

use self::plan::{Act, Plan};
use self::run::Line;
use crate::params::Params;
use crate::refusal::Refusal;
use crate::visit::{Frame, Visit};

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    frame: Frame<'a>,
    plan: &'a Plan,
    form: &'a Params,
    /// What was wrong with the form.
    problem: Option<String>,
}

#[derive(Template)]
#[template(path = "done.html")]
struct Done<'a> {
    frame: Frame<'a>,
    lines: Vec<Line>,
    back: String,
}

impl Confirm<'_> {
    fn value(&self, name: &str) -> &str {
        self.form.get(name).unwrap_or_default()
    }
}

type Answer = Result<(StatusCode, String), Refusal>;

pub(crate) async fn answer(visit: &Visit) -> Answer {
    require_right(visit)?;
    let plan = Plan::read(visit).await?;
    confirm_or_run(visit, &plan, false, run::run(visit, visit.admin.clone(), &plan)).await
}

pub(crate) async fn answer_for_all(visit: &Visit<Admins>) -> Answer {
    require_right(visit)?;
    let plan = Plan::read_for_all(visit)?;
    confirm_or_run(visit, &plan, true, run::run_in_all(visit, &plan)).await
}

fn require_right<A>(visit: &Visit<A>) -> Result<(), Refusal> {
    visit.user.acts.then_some(()).ok_or_else(|| Refusal::forbidden("You may look, but not act."))
}

async fn confirm_or_run<A>(
    visit: &Visit<A>,
    plan: &Plan,
    is_overall: bool,
    run: impl Future<Output = Result<Vec<Line>, Refusal>>,
) -> Answer {
    let (title, form) = (plan.title(), &visit.params);
    let frame = || Frame { live: false, is_overall, ..visit.frame("", &title) };
    let (mut status, mut problem) = (StatusCode::OK, None);
    if form.get("confirmed").is_some() {
        match run.await {
            Ok(lines) => {
                return Ok((status, Done { frame: frame(), lines, back: plan.back() }.render()?));
            }
            // The form comes back as it was typed.
            Err(refusal) if refusal.status == StatusCode::BAD_REQUEST => {
                (status, problem) = (refusal.status, Some(refusal.message));
            }
            Err(Refusal { status, message }) => {
                return Err(Refusal::new(status, message + " Some of the act may have been done."));
            }
        }
    }
    Ok((status, Confirm { frame: frame(), plan, form, problem }.render()?))
}
