//! Runs named cases under `cargo test` and nextest, and reports those that cannot run as ignored.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};
use parking_lot::Mutex;

use crate::env;
use crate::fixture::unanswered;
use crate::ignored::Ignored;
use crate::summary::{Outcome, Summary};

/// A list of named cases, to run from the `main` of a test target that has `harness = false`.
///
/// # Example
///
/// ```no_run
/// use std::process::ExitCode;
///
/// use onceward_conformance::{Ignored, Suite, server};
///
/// fn main() -> ExitCode {
///     let mut suite = Suite::new();
///     // This case is reported as ignored while the variable is unset.
///     suite.case_with("the_server_listens", server("MY_SERVER_ADDRESS"), |address| async move {
///         tokio::net::TcpStream::connect(address).await?;
///         Ok(())
///     });
///     suite.case("failover_loses_nothing", || async {
///         Err(Ignored::because("there is no replica").into())
///     });
///     suite.run()
/// }
/// ```
#[derive(Debug, Default)]
pub struct Suite {
    trials: Vec<Trial>,
    /// What came of each case that was started, by name.
    outcomes: Arc<Mutex<BTreeMap<String, Outcome>>>,
}

impl Suite {
    /// A suite with no cases.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a case, which gets a runtime of its own. It may return [`Ignored`] as its error.
    pub fn case<F>(&mut self, name: impl Into<String>, case: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        self.trials.push(self.trial(name.into(), move || block_on(case())));
    }

    /// Adds a case that is given `need`, such as the result of [`server`](crate::server). If that
    /// is an error, it is the case's result.
    pub fn case_with<T, F>(
        &mut self,
        name: impl Into<String>,
        need: anyhow::Result<T>,
        case: impl FnOnce(T) -> F + Send + 'static,
    ) where
        T: Send + 'static,
        F: Future<Output = anyhow::Result<()>>,
    {
        // nextest learns what is ignored from the list alone, while `cargo test` can print the
        // reason.
        let listed_as_ignored = std::env::var_os("NEXTEST").is_some()
            && need.as_ref().is_err_and(|error| error.is::<Ignored>());
        let trial = self.trial(name.into(), move || need.and_then(|need| block_on(case(need))));
        self.trials.push(trial.with_ignored_flag(listed_as_ignored));
    }

    /// Runs the cases that the command line selects.
    pub fn run(self) -> ExitCode {
        self.run_and_summarize().exit_code()
    }

    /// Like [`run`](Self::run), but also returns what came of the cases.
    pub fn run_and_summarize(self) -> Summary {
        let conclusion = libtest_mimic::run(&Arguments::from_args(), self.trials);
        Summary {
            outcomes: std::mem::take(&mut *self.outcomes.lock()),
            filtered_out: conclusion.num_filtered_out,
            exit_code: conclusion.exit_code(),
        }
    }

    fn trial(
        &self,
        name: String,
        run: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> Trial {
        let outcomes = self.outcomes.clone();
        Trial::ignorable_test(name.clone(), move || {
            let record = |outcome| outcomes.lock().insert(name.clone(), outcome);
            // This comes first, so that it stands if the case panics.
            record(Outcome::Failed);
            match run().map_err(anyhow::Error::downcast::<Ignored>) {
                Ok(()) => {
                    record(Outcome::Passed);
                    Ok(Completion::Completed)
                }
                Err(Ok(ignored)) => {
                    record(Outcome::Ignored(ignored.clone()));
                    Ok(Completion::ignored_with(ignored))
                }
                Err(Err(error)) => Err(format!("{error:?}").into()),
            }
        })
    }
}

fn block_on(case: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let limit = env::case_timeout()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    runtime.block_on(async {
        unanswered::within(limit, case)
            .await
            .map_err(|when| anyhow::anyhow!("still running {when}"))?
    })
}
