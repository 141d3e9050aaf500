//! Talks to the operator on standard error: questions, progress and remarks.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::exit::Exit;
use crate::render;

/// Prints `text`. A failed write is ignored, since there is nowhere left to report it.
pub(crate) fn print_to_stderr(text: &str) {
    let lines: Vec<_> = text.lines().map(render::sanitize).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// Asks whether to carry out `plan`. Without a terminal it refuses, and does not wait.
pub(crate) fn confirm(plan: &str) -> Result<()> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Exit::NotConfirmed
            .because(format!("{plan} There is no terminal to ask on: pass --yes to go ahead.")));
    }
    write!(io::stderr(), "{} Go ahead? [y/N] ", render::sanitize(plan))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Exit::NotConfirmed.because("not confirmed; nothing was changed")),
    }
}

static SPINNERS: AtomicBool = AtomicBool::new(true);

/// Turns spinners off from here on, since those of many stores would overwrite each other.
pub(crate) fn hide_spinners() {
    SPINNERS.store(false, Relaxed);
}

/// Shows that work goes on, on a terminal only, until it is dropped. `template` is indicatif's.
pub(crate) fn progress(template: &str) -> ProgressBar {
    if !SPINNERS.load(Relaxed) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(&format!("{{spinner}} {template} ({{elapsed}})"));
    let bar =
        ProgressBar::no_length().with_style(style.unwrap_or(ProgressStyle::default_spinner()));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
