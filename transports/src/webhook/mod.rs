//! Delivers messages as HTTP requests, and verifies those that arrive as Standard Webhooks.

mod addresses;
mod client;
mod customers;
mod reply;
mod request;
mod sender;
mod signature;
mod verify;

pub use reqwest;

pub use self::customers::{CustomerWebhooks, CustomerWebhooksBuilder, Endpoint};
pub use self::sender::Webhook;
pub use self::verify::{Verifier, VerifyError};
