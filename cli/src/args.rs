//! The command line. Doc comments here are the help text.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum, value_parser};
use onceward::{Consumer, Key, Rate, Tenant};

use crate::address::Dialect;
use crate::parse;

const EXIT_CODES: &str = "\
Exit codes: 0 done, 1 failed, 2 bad usage, 3 not found, 4 refused or skipped, 5 not confirmed,
6 database unavailable, 7 doctor found warnings, 8 doctor found something critical";

/// See what is stuck in Onceward's tables, and mend it
#[derive(Parser)]
#[command(name = "onceward", version, after_help = EXIT_CODES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Options {
    /// A postgres://, mysql://, mssql:// or sqlite:// URL, a SQL Server connection string, or a SQLite file
    #[arg(long, global = true, env = "DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub(crate) database_url: Option<String>,
    /// The schema that holds the tables; on SQLite, their prefix
    #[arg(long, global = true, default_value = "onceward", value_name = "NAME", value_parser = parse::name::<String>)]
    pub(crate) schema: String,
    /// Work on every store in this file, which has a line for each: NAME [schema=SCHEMA] [URL]
    #[arg(long, global = true, env = "ONCEWARD_STORES", value_name = "FILE", value_parser = parse::path)]
    pub(crate) stores: Option<PathBuf>,
    /// Only this one of those stores; give as many as you need
    #[arg(long, global = true, value_name = "NAME", value_parser = parse::name::<String>)]
    pub(crate) store: Vec<String>,
    /// The redis:// or rediss:// URL of the service's replay cache, for redactions to reach
    #[arg(
        long,
        global = true,
        env = "ONCEWARD_REPLAY_CACHE",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub(crate) replay_cache: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Do not ask before destroying data or redriving in bulk
    #[arg(long, short, global = true)]
    pub(crate) yes: bool,
    /// Who you are, for the record of acts; to `acts`, whose to list [default: ONCEWARD_OPERATOR, or your user name]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) by: Option<String>,
    /// Why you do this, for the record of acts; a pause shows it too
    #[arg(long, global = true, value_name = "TEXT")]
    pub(crate) reason: Option<String>,
    /// How long to wait for the database's first answer
    #[arg(long, global = true, default_value = "5s", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) connect_timeout: Duration,
}

#[derive(Clone, Subcommand)]
pub(crate) enum Command {
    /// Apply the migrations, or print them as SQL
    Migrate(Migrate),
    #[command(flatten)]
    TableCommand(TableCommand),
    /// Check the schema, durability settings, old snapshots, blocked keys, pauses and undrained queues
    Doctor,
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The commands that need a schema which this code can use.
#[derive(Clone, Subcommand)]
pub(crate) enum TableCommand {
    /// Count each queue's messages, and unfinished operations
    Status {
        /// Count every message, however long that takes, and estimate nothing
        #[arg(long)]
        exact: bool,
    },
    /// Show what happened to whatever has this idempotency key, provider key or message id
    Find {
        /// The key or the id
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Only this tenant's
        #[arg(long, value_parser = parse::name::<Tenant>)]
        tenant: Option<Tenant>,
    },
    /// List what operators have done, newest first
    Acts {
        /// Only those that concerned just this tenant
        #[arg(long, value_parser = parse::name::<Tenant>)]
        tenant: Option<Tenant>,
        #[command(flatten)]
        period: Period,
        #[command(flatten)]
        limit: Limit,
    },
    /// Serve the dashboard until Ctrl-C, and print its address with a token
    Dashboard(Dashboard),
    /// List, pause, resume or limit queues
    #[command(subcommand)]
    Queues(Queues),
    /// List, show, redrive or discard messages that have given up
    #[command(subcommand)]
    Dead(Dead),
    /// List or show messages in any state, or retry them now
    #[command(subcommand)]
    Messages(Messages),
    /// List ordering keys that a dead or retrying message holds back
    Blocked {
        #[command(flatten)]
        limit: Limit,
    },
    /// List, show, resolve, fail, cancel, release or redact operations
    #[command(subcommand)]
    Operations(Operations),
    /// List, show, release or redact consumers' receipts
    #[command(subcommand)]
    Inbox(Inbox),
    /// Delete completed operations, receipts and history whose retention has passed
    Purge,
}

#[derive(Args, Clone)]
pub(crate) struct Migrate {
    /// Print the SQL, without connecting
    #[arg(long)]
    pub(crate) print: bool,
    /// Whose SQL to print, if not that of the database URL
    #[arg(long, requires = "print", ignore_case = true)]
    pub(crate) dialect: Option<Dialect>,
    /// Print only what follows this version of the schema
    #[arg(long, requires = "print", value_name = "VERSION")]
    pub(crate) from: Option<u32>,
    /// Create the SQLite file if there is none
    #[arg(long, conflicts_with = "print")]
    pub(crate) create: bool,
}

#[derive(Args, Clone)]
pub(crate) struct Dashboard {
    /// Where to listen; port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:7410", value_name = "ADDRESS", value_parser = parse::address)]
    pub(crate) listen: SocketAddr,
    /// A name by which browsers reach it, besides its address and localhost; give as many as you need
    #[arg(long, value_name = "NAME", value_parser = parse::new_name)]
    pub(crate) host: Vec<String>,
    /// Refuse every act
    #[arg(long)]
    pub(crate) read_only: bool,
    /// Show payloads, bodies and the details of failures
    #[arg(long)]
    pub(crate) show_payloads: bool,
}

#[derive(Clone, Subcommand)]
pub(crate) enum Queues {
    /// List the queues that have messages, pauses or limits
    List,
    /// Start no more attempts on a queue, or for one tenant in it
    Pause {
        #[command(flatten)]
        target: Target,
        /// End the pause by itself after this long, such as 10m
        #[arg(long = "for", value_name = "TIME", value_parser = parse::period)]
        period: Option<Duration>,
    },
    /// End the pause of a queue, or of one tenant in it
    #[command(alias = "unpause")]
    Resume(Target),
    /// Set or clear a limit that all workers keep to together
    #[command(group = ArgGroup::new("change").required(true).multiple(true).args(["rate", "concurrency", "clear"]))]
    Limit {
        #[command(flatten)]
        target: Target,
        /// For each tenant apart, and not for the whole queue
        #[arg(long, conflicts_with = "tenant")]
        each_tenant: bool,
        /// How often attempts may start, such as 10/s, 500/min or 3/10s
        #[arg(long, value_parser = parse::rate)]
        rate: Option<Rate>,
        /// How many attempts may run at once
        #[arg(long, value_name = "N", value_parser = parse::count)]
        concurrency: Option<u32>,
        /// Take back what was set here, so that the limit in the service's code applies again
        #[arg(long, conflicts_with_all = ["rate", "concurrency"])]
        clear: bool,
    },
}

#[derive(Args, Clone)]
pub(crate) struct Target {
    /// The queue
    #[arg(value_parser = parse::name::<String>)]
    pub(crate) queue: String,
    /// Only this tenant's messages
    #[arg(long, value_parser = parse::name::<Tenant>)]
    pub(crate) tenant: Option<Tenant>,
}

#[derive(Clone, Subcommand)]
pub(crate) enum Dead {
    /// List dead messages, in the order they were enqueued
    List(MessageList),
    /// Show a message, with its payload and failure
    Show(RowId),
    /// Give dead messages a fresh set of attempts, by default under the same provider keys
    Redrive {
        #[command(flatten)]
        selection: Selection,
        /// Also those that were cancelled or compensated, or may have taken effect over 24 hours ago
        #[arg(long)]
        force: bool,
        /// Use new provider keys, and skip each message whose outcome is not rejected
        #[arg(long)]
        new_key: bool,
    },
    /// Delete dead messages, which frees their ordering keys; their operations stay failed
    Discard(Selection),
}

#[derive(Clone, Subcommand)]
pub(crate) enum Messages {
    /// List messages, in the order they were enqueued
    List {
        /// Only those in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        #[command(flatten)]
        list: MessageList,
    },
    /// Show a message, with its payload and last failure
    Show(RowId),
    /// Make the messages that are waiting for a retry due now
    RetryNow {
        /// The queue
        #[arg(long, value_parser = parse::name::<String>)]
        queue: String,
        /// Only this tenant's
        #[arg(long, value_parser = parse::name::<Tenant>)]
        tenant: Option<Tenant>,
    },
}

#[derive(Args, Clone)]
pub(crate) struct MessageList {
    /// Only this queue's
    #[arg(long, value_parser = parse::name::<String>)]
    pub(crate) queue: Option<String>,
    /// Only this tenant's
    #[arg(long, value_parser = parse::name::<Tenant>)]
    pub(crate) tenant: Option<Tenant>,
    /// Only those with this provider key
    #[arg(long, value_name = "KEY")]
    pub(crate) provider_key: Option<String>,
    /// Continue after this ID
    #[arg(long, value_name = "ID", value_parser = parse::row_id)]
    pub(crate) after: Option<i64>,
    #[command(flatten)]
    pub(crate) period: Period,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Args, Clone)]
pub(crate) struct RowId {
    /// The number in the ID column of `list`
    #[arg(value_parser = parse::row_id)]
    pub(crate) id: i64,
}

#[derive(Args, Clone)]
#[group(required = true, multiple = true)]
pub(crate) struct Selection {
    /// Numbers from the ID column of `list`
    #[arg(value_name = "ID", value_parser = parse::row_ids, conflicts_with_all = ["queue", "tenant", "all"])]
    pub(crate) ids: Vec<parse::RowIds>,
    /// Every dead message of this queue
    #[arg(long, value_parser = parse::name::<String>)]
    pub(crate) queue: Option<String>,
    /// Every dead message of this tenant; with --queue, only in that queue
    #[arg(long, value_parser = parse::name::<Tenant>)]
    pub(crate) tenant: Option<Tenant>,
    /// Every dead message
    #[arg(long, conflicts_with = "queue")]
    all: bool,
}

#[derive(Clone, Subcommand)]
pub(crate) enum Operations {
    /// List operations, without their content
    List {
        /// Only this tenant's
        #[arg(long, value_parser = parse::name::<Tenant>)]
        tenant: Option<Tenant>,
        #[command(flatten)]
        list: OperationList,
    },
    /// Show an operation, with its response or failure
    Show {
        #[command(flatten)]
        name: OperationName,
        /// Also its messages, their attempts, and what operators did
        #[arg(long)]
        timeline: bool,
    },
    /// Complete a processing or failed operation with the response that every retry will get
    Resolve {
        #[command(flatten)]
        name: OperationName,
        #[command(flatten)]
        answer: ResponseArgs,
        /// Tell the application with a notice on this queue, if no message asks for one
        #[arg(long, value_name = "QUEUE", value_parser = parse::new_name)]
        notify: Option<String>,
        /// Even if its compensation may have run
        #[arg(long)]
        force: bool,
    },
    /// Record that the provider did not act on a processing operation, or on one whose outcome was unknown
    Fail {
        #[command(flatten)]
        name: OperationName,
        /// A short code for the reason, which clients see
        #[arg(long, default_value = "declined", value_name = "CODE", value_parser = parse::new_name)]
        class: String,
        /// A note for other operators
        #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
        detail: String,
    },
    /// Stop a processing operation; it is then failed
    Cancel(OperationName),
    /// Delete a failed operation, so that a retry runs afresh
    Release(OperationName),
    /// Take a running standalone operation from a holder that has hung; it is then failed
    Revoke(OperationName),
    /// Print the provider key that a standalone holder of an operation gets
    StandaloneKey {
        #[command(flatten)]
        name: OperationName,
        #[command(flatten)]
        store: StoreName,
    },
    /// Drop the content of finished operations, but keep their keys
    #[command(group = ArgGroup::new("which").required(true).args(["key", "all"]))]
    #[command(override_usage = "onceward operations redact [OPTIONS] <TENANT> <KEY|--all>")]
    Redact {
        /// Whose operations they are
        #[arg(value_parser = parse::name::<Tenant>)]
        tenant: Tenant,
        /// The idempotency key
        #[arg(value_parser = parse::key)]
        key: Option<Key>,
        /// Erase the tenant: all its operations, its dead messages and its history
        #[arg(long)]
        all: bool,
    },
}

#[derive(Clone, Subcommand)]
pub(crate) enum Inbox {
    /// List receipts, without their payloads
    List {
        /// Only this consumer's
        #[arg(long, value_parser = parse::name::<Consumer>)]
        consumer: Option<Consumer>,
        #[command(flatten)]
        list: OperationList,
    },
    /// Show a receipt, with its payload or failure
    Show {
        #[command(flatten)]
        name: ReceiptName,
        /// Also its messages, their attempts, and what operators did
        #[arg(long)]
        timeline: bool,
    },
    /// Delete a failed receipt, so that a redelivery runs afresh
    Release(ReceiptName),
    /// Take a running receipt from a consumer that has hung; it is then failed
    Revoke(ReceiptName),
    /// Print the provider key that a compensating consumer gets for a message
    StandaloneKey {
        #[command(flatten)]
        name: ReceiptName,
        #[command(flatten)]
        store: StoreName,
    },
    /// Drop the content of a finished receipt, but keep its message id
    Redact(ReceiptName),
}

#[derive(Args, Clone)]
pub(crate) struct OperationList {
    /// Only those with this status
    #[arg(long, ignore_case = true)]
    pub(crate) status: Option<Status>,
    /// Continue where an earlier page ended
    #[arg(long, value_name = "CURSOR")]
    pub(crate) after: Option<String>,
    #[command(flatten)]
    pub(crate) period: Period,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Args, Clone)]
pub(crate) struct OperationName {
    /// Whose operation it is
    #[arg(value_parser = parse::name::<Tenant>)]
    pub(crate) tenant: Tenant,
    /// The idempotency key
    #[arg(value_parser = parse::key)]
    pub(crate) key: Key,
}

#[derive(Args, Clone)]
pub(crate) struct ReceiptName {
    /// Whose receipt it is
    #[arg(value_parser = parse::name::<Consumer>)]
    pub(crate) consumer: Consumer,
    /// The id that the message arrived with
    pub(crate) message_id: String,
}

#[derive(Args, Clone)]
pub(crate) struct StoreName {
    /// The name that the service gives its store, from which keys derive
    #[arg(long, default_value = "onceward", value_name = "NAME", value_parser = parse::name::<String>)]
    pub(crate) store_name: String,
}

#[derive(Args, Clone)]
pub(crate) struct ResponseArgs {
    /// The response's status
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(200..600))]
    pub(crate) status: u16,
    /// Its body: JSON, unless a Content-Type header says otherwise
    #[arg(long, value_name = "TEXT")]
    pub(crate) body: Option<String>,
    /// Read its body from a file
    #[arg(long, value_name = "FILE", conflicts_with = "body", value_parser = parse::path)]
    pub(crate) body_file: Option<PathBuf>,
    /// A header; give as many as you need
    #[arg(long, value_name = "NAME: VALUE")]
    pub(crate) header: Vec<String>,
}

#[derive(Args, Clone)]
pub(crate) struct Period {
    /// Only from this time on, such as 2026-05-01T14:00Z, or from this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    pub(crate) since: Option<SystemTime>,
    /// Only before this time, or longer ago than this
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    pub(crate) until: Option<SystemTime>,
}

#[derive(Args, Clone)]
pub(crate) struct Limit {
    /// The most to list, up to 1000
    #[arg(long = "limit", default_value_t = 100, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    pub(crate) rows: u16,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum State {
    Due,
    Scheduled,
    Leased,
    Blocked,
    Dead,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Status {
    Running,
    Processing,
    Completed,
    Failed,
}

impl Command {
    /// Whether it might ask for a confirmation.
    pub(crate) fn may_ask(&self) -> bool {
        use TableCommand::{Acts, Blocked, Find, Status};
        matches!(self, Self::TableCommand(it) if !matches!(it, Status { .. } | Find { .. } | Acts { .. } | Blocked { .. }))
    }

    /// Whether it names messages by their ids, which mean something only within one store.
    pub(crate) fn names_rows(&self) -> bool {
        let Self::TableCommand(command) = self else { return false };
        match command {
            TableCommand::Dead(Dead::Show(_)) | TableCommand::Messages(Messages::Show(_)) => true,
            TableCommand::Dead(Dead::List(list))
            | TableCommand::Messages(Messages::List { list, .. }) => list.after.is_some(),
            TableCommand::Dead(Dead::Redrive { selection, .. } | Dead::Discard(selection)) => {
                !selection.ids.is_empty()
            }
            _ => false,
        }
    }
}
