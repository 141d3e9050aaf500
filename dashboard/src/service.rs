//! Takes a request through the guards to its page.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use askama::Template;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Body;
use http_body_util::{BodyExt, Full, Limited};
use tower::BoxError;

use crate::params::Params;
use crate::refusal::Refusal;
use crate::source::{Chosen, Source};
use crate::token::Token;
use crate::user::User;
use crate::visit::{Frame, Visit};
use crate::{acts, guard, pages};

/// Room for 1,000 chosen messages, or for the body of a response.
const MAX_FORM_BYTES: usize = 1 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(30);
const HTML: &str = "text/html; charset=utf-8";
const ASSETS: [(&str, &str, &str); 3] = [
    ("style", "text/css; charset=utf-8", include_str!("../assets/style.css")),
    ("script", "text/javascript; charset=utf-8", include_str!("../assets/script.js")),
    ("icon", "image/svg+xml", include_str!("../assets/icon.svg")),
];

type Reply = Response<Full<Bytes>>;
type Authoriser = dyn Fn(Parts) -> BoxFuture<'static, Option<User>> + Send + Sync;

/// The dashboard, as a tower service. The [crate's page](crate) has an example.
///
/// It answers only under the names of loopback and those that you [allow](Self::allow_host), and takes a
/// form only from its own pages. If a call is dropped, an act on several things may have been carried out
/// on some.
#[derive(Clone)]
pub struct Dashboard {
    source: Source,
    gate: Gate,
    hosts: Arc<Vec<String>>,
}

#[derive(Clone)]
enum Gate {
    Authoriser(Arc<Authoriser>),
    Token(Arc<(Token, User)>),
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    frame: Frame<'a>,
    message: &'a str,
    asks_for_token: bool,
}

impl Dashboard {
    /// `authoriser` is given the head of each request, and says who the user is. `None` refuses the request
    /// with 403. To send people to a login page, put your own middleware in front.
    pub fn new<A, F>(admin: impl Into<Source>, authoriser: A) -> Self
    where
        A: Fn(Parts) -> F + Send + Sync + 'static,
        F: Future<Output = Option<User>> + Send + 'static,
    {
        Self::behind(
            admin.into(),
            Gate::Authoriser(Arc::new(move |request| authoriser(request).boxed())),
        )
    }

    /// Lets in whoever has `token`, as `user`. A browser gives it once, as `?token=` or in a form, and then
    /// keeps it in a cookie. Other clients send it as a bearer token.
    pub fn with_token(admin: impl Into<Source>, token: Token, user: User) -> Self {
        Self::behind(admin.into(), Gate::Token(Arc::new((token, user))))
    }

    fn behind(source: Source, gate: Gate) -> Self {
        Self { source, gate, hosts: Arc::new(guard::LOOPBACK.map(str::to_owned).into()) }
    }

    /// Also answers requests whose `Host` is this name or address, on any port.
    pub fn allow_host(mut self, host: &str) -> onceward::Result<Self> {
        let authority =
            host.trim().parse::<Authority>().ok().filter(|it| !it.as_str().contains(['*', '@']));
        let invalid =
            || onceward::Error::invalid("host", "write just a name, such as ops.example.com");
        Arc::make_mut(&mut self.hosts).push(authority.ok_or_else(invalid)?.host().to_owned());
        Ok(self)
    }

    async fn answer<B>(&self, request: &Parts, body: B) -> Result<Reply, Refusal>
    where
        B: Body<Error: Into<BoxError>>,
    {
        guard::check(request, &self.hosts)?;
        let query = Params::parse(request.uri.query().unwrap_or_default().as_bytes());
        // A refusal's page needs these too, and they hold no data.
        if let Some((_, kind, text)) = ASSETS.iter().find(|it| query.get("asset") == Some(it.0)) {
            return Ok(reply(StatusCode::OK, kind, *text));
        }
        let is_form = request.method == Method::POST;
        let user = match &self.gate {
            Gate::Authoriser(authoriser) => authoriser(request.clone()).await,
            Gate::Token(gate) if gate.0.is_in(request) && query.get("token").is_none() => {
                Some(gate.1.clone())
            }
            Gate::Token(gate) => {
                let offered = if is_form { read_form(body).await? } else { query.clone() };
                return sign_in(&gate.0, request, offered.typed("token"), &query);
            }
        };
        let user = user.ok_or_else(|| Refusal::forbidden("You may not use this dashboard."))?;
        // A form is posted to the address of its page, so the store is always in the query.
        let chosen = self.source.choose(query.get("store"), &user).await?;
        let params = if is_form { read_form(body).await? } else { query };
        let (status, page) = match chosen {
            Chosen::Store(admin, store) => match (Visit { admin, store, user, params }, is_form) {
                (visit, true) => acts::answer(&visit).await?,
                (visit, false) => (StatusCode::OK, pages::answer(&visit).await?),
            },
            Chosen::All(admin) => match (Visit { admin, store: None, user, params }, is_form) {
                (visit, true) => acts::answer_for_all(&visit).await?,
                (visit, false) => (StatusCode::OK, pages::answer_for_all(&visit).await?),
            },
        };
        Ok(reply(status, HTML, page))
    }
}

async fn read_form<B: Body<Error: Into<BoxError>>>(body: B) -> Result<Params, Refusal> {
    let refusal = |_| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "The form is over 1 MiB, or was cut short.")
    };
    Ok(Params::parse(
        &Limited::new(body, MAX_FORM_BYTES).collect().await.map_err(refusal)?.to_bytes(),
    ))
}

/// Moves the token into a cookie, and so out of the address bar.
fn sign_in(
    token: &Token,
    request: &Parts,
    offered: Option<&str>,
    query: &Params,
) -> Result<Reply, Refusal> {
    if !offered.is_some_and(|offered| token.is(offered)) {
        let message = if offered.is_some() {
            "That is not the token."
        } else {
            "The dashboard needs its token."
        };
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
    }
    let mut reply = reply(StatusCode::SEE_OTHER, HTML, "");
    for (name, value) in [
        (header::SET_COOKIE, token.cookie(request)),
        (header::LOCATION, query.link_without("token")),
    ] {
        reply.headers_mut().extend(HeaderValue::try_from(value).ok().map(|value| (name, value)));
    }
    Ok(reply)
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    guard::add_headers(reply.headers_mut());
    reply
}

fn refuse(Refusal { status, message }: Refusal) -> Reply {
    let frame = Frame { title: status.canonical_reason().unwrap_or_default(), ..Frame::default() };
    let page = RefusalPage {
        frame,
        message: &message,
        asks_for_token: status == StatusCode::UNAUTHORIZED,
    };
    let mut reply = reply(status, HTML, page.render().unwrap_or_default());
    let (name, value) = match status {
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "GET, HEAD, POST"),
        _ => return reply,
    };
    reply.headers_mut().insert(name, HeaderValue::from_static(value));
    reply
}

impl<B> tower::Service<Request<B>> for Dashboard
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (dashboard, (request, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let late =
                "The database took too long. If this was an act, some of it may have been done.";
            let answer = tokio::time::timeout(TIME_LIMIT, dashboard.answer(&request, body)).await;
            let answer =
                answer.unwrap_or_else(|_| Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, late)));
            Ok(answer.unwrap_or_else(refuse))
        })
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}
