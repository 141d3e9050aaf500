//! A web dashboard for Onceward: queues, what needs attention, the timeline of a payment, and the acts
//! that mend one.
//!
//! [`Dashboard`] is a tower service. Every page is at the one path where you mount it, so it needs no
//! setting for a prefix. It makes no request to any other site.
//!
//! ```
//! use onceward_dashboard::{Dashboard, User};
//!
//! /// What your own login middleware puts into each request.
//! #[derive(Clone)]
//! struct Staff {
//!     email: String,
//!     is_on_call: bool,
//! }
//!
//! fn routes(admin: onceward::admin::Admin) -> onceward::Result<axum::Router> {
//!     let dashboard = Dashboard::new(admin, async |request: http::request::Parts| {
//!         let staff = request.extensions.get::<Staff>()?;
//!         let user = User::new(&staff.email);
//!         Some(if staff.is_on_call { user.may_act() } else { user })
//!     });
//!     Ok(axum::Router::new().route_service("/ops", dashboard.allow_host("shop.example.com")?))
//! }
//! ```
//!
//! The API is bound to `http` 1, `http-body` 1 and `tower` 0.5.

mod acts;
mod chart;
mod guard;
mod pages;
mod params;
mod refusal;
mod service;
mod show;
mod source;
mod token;
mod user;
mod visit;

pub use service::Dashboard;
pub use source::Source;
pub use token::Token;
pub use user::User;
