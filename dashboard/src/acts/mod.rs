//! The forms that change something. Each is sent twice: to be shown what it will do, and to do it.

mod fields;
mod plan;
mod run;

use askama::Template;
use http::StatusCode;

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

pub(crate) async fn answer(visit: &Visit) -> Result<(StatusCode, String), Refusal> {
    if !visit.user.acts {
        return Err(Refusal::forbidden("You may look, but not act."));
    }
    let (plan, form) = (Plan::read(visit).await?, &visit.params);
    let title = plan.title();
    let frame = || Frame { live: false, ..visit.frame("", &title) };
    let (mut status, mut problem) = (StatusCode::OK, None);
    if form.get("confirmed").is_some() {
        match run::run(visit, &plan).await {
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
    Ok((status, Confirm { frame: frame(), plan: &plan, form, problem }.render()?))
}
