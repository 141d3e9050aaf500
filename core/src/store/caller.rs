use super::borrowed::Borrowed;
use super::claim_context::ClaimContext;
use super::intervene::{self, AdminAction, Touched, Witness};
use super::prepare;
use super::shared::Shared;
use super::unit_of_work::UnitOfWork;
use crate::contract::{Backend, Claimed, Finish, Session, Transactions};
use crate::format::provider_key::Role;
use crate::model::{
    Begin, Cancellation, Error, Failure, Intervention, Key, Message, OperationName, Request,
    Response, Result, Tenant, debug_fields,
};
use crate::rules::operation::next_state;
use crate::runtime::crash::CrashPoint;
use crate::runtime::telemetry;

/// Onceward inside a transaction that you own, from [`Store::on`](crate::Store::on) or
/// [`Store::within`](crate::Store::within).
///
/// Each call writes at once and none waits for a duplicate. A connection with no transaction is
/// refused with [`Error::Invalid`]. It never commits, rolls back or changes a setting. After any error
/// from the database, or after dropping one of these futures half-way, roll your transaction back.
/// After your commit, call [`Store::wake`](crate::Store::wake) for prompt delivery.
///
/// ```
/// # async fn run<B: onceward::Backend>(store: onceward::Store<B>, connection: &mut B::Connection) -> onceward::Result<()> {
/// store.on(connection).enqueue([onceward::Message::new("emails", "welcome")?]).await?;
/// // Commit your transaction, and then:
/// store.wake();
/// # Ok(()) }
/// ```
pub struct CallerTransaction<'a, B: Backend, T = &'a mut <B as Transactions>::Connection> {
    store: &'a Shared<B>,
    transaction: T,
    /// The connection is borrowed throughout, so its transaction is looked for only once.
    has_transaction: bool,
}

/// A key claimed in your own transaction. If you commit without finishing it, it reads as failed.
#[derive(Debug)]
#[must_use = "complete or accept the claim before committing"]
pub struct CallerClaim(ClaimContext);

impl CallerClaim {
    /// The provider key that its deciding message gets, unless that has an id of its own.
    pub fn deciding_key(&self) -> String {
        self.0.provider_key(Role::Deciding)
    }
}

impl<'a, B: Backend, T: Borrowed<B>> CallerTransaction<'a, B, T> {
    pub(super) fn new(store: &'a Shared<B>, transaction: T) -> Self {
        Self { store, transaction, has_transaction: false }
    }

    /// Claims a key, or says what an earlier request did with it. A replay leaves your transaction
    /// usable. If dropped, roll back.
    pub async fn claim(&mut self, request: &Request) -> Result<Begin<CallerClaim>> {
        let context =
            ClaimContext::of_request(&self.store.settings, request, next_state!(Absent, Claim));
        Ok(self.claim_with(&context).await?.map(|()| CallerClaim(context)))
    }

    /// Writes `response` as the answer to every retry. If dropped, roll back.
    pub async fn complete(&mut self, claim: CallerClaim, response: Response) -> Result<()> {
        self.finish(&claim.0.completion(&response)?).await
    }

    /// Leaves the operation `Processing`, for `deciding` to finish. If dropped, roll back.
    pub async fn accept(&mut self, claim: CallerClaim, deciding: Message) -> Result<()> {
        self.finish(&claim.0.acceptance(deciding, None)?).await
    }

    /// Like [`accept`](Self::accept), with an [interim response](crate::Operation::accept_with). If
    /// dropped, roll back.
    pub async fn accept_with(
        &mut self,
        claim: CallerClaim,
        deciding: Message,
        interim: Response,
    ) -> Result<()> {
        self.finish(&claim.0.acceptance(deciding, Some(&interim))?).await
    }

    /// Writes any number of messages, each with a random id unless it has one. If dropped, roll back.
    pub async fn enqueue(&mut self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        let messages = prepare::unrelated(messages, &self.store.settings)?;
        self.require_transaction(no_transaction).await?;
        self.session().enqueue(&messages).await
    }

    /// Writes messages that belong to a claim, with provider keys derived from it. If dropped, roll back.
    pub async fn enqueue_for(
        &mut self,
        claim: &mut CallerClaim,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<()> {
        let messages = claim.0.prepare_all(messages)?;
        self.require_transaction(|| Error::TransactionLost).await?;
        self.session().enqueue(&messages).await
    }

    /// Completes a processing or failed operation with a result that arrived by another road, such
    /// as the provider's webhook, and removes its deciding message. A worker that is still
    /// delivering that message loses its lease. A compensation that waits is withdrawn; after one
    /// may have run, the answer is [`Intervention::Compensated`].
    ///
    /// Call it before your own writes and enqueues, which is the order in which a worker's settlement
    /// locks. If dropped, roll back.
    pub async fn resolve(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        response: Response,
    ) -> Result<Intervention> {
        let action = AdminAction::resolve(&response, &self.store.settings)?;
        self.intervene(tenant, key, &action).await
    }

    /// Fails a processing operation with a result that arrived by another road. Its deciding message
    /// dies, and is compensated if it asks for that, but sends no death notice.
    ///
    /// `failure` counts as the provider's last word: if it is rejected, then so is the outcome,
    /// whatever the attempts were. It therefore also clears up a failed operation whose outcome was
    /// unknown. Call it before your own writes and enqueues. If dropped, roll back.
    pub async fn fail(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        failure: Failure,
    ) -> Result<Intervention> {
        let action = AdminAction::fail(failure, Witness::Provider, &self.store.settings)?;
        self.intervene(tenant, key, &action).await
    }

    /// Stops a processing operation, which fails as `cancelled`, and says whether its deciding message
    /// may have taken effect. That message is compensated if it asks for that.
    ///
    /// Call it before your own writes and enqueues. If dropped, roll back.
    pub async fn cancel(&mut self, tenant: &Tenant, key: &Key) -> Result<Cancellation> {
        self.store.settings.require_revision_2("cancelling")?;
        self.require_transaction(no_transaction).await?;
        let id = OperationName::of_request(tenant, key).id();
        let cancellation =
            intervene::cancel(&mut *self.session(), &id, &mut Touched::default()).await?;
        self.store.crashes.reach(CrashPoint::BeforeCommit).await.map(|()| cancellation)
    }

    /// Finds the operation whose deciding message has this provider key, to resolve or fail it.
    ///
    /// The message may be in any state, even with a worker, and stays locked until your transaction
    /// ends. `None` means that there is no such message any more: the operation has completed, or
    /// has moved on to another key. A key that several operations share is
    /// [`Invalid`](Error::Invalid). If dropped, roll back.
    pub async fn find_by_provider_key(&mut self, key: &str) -> Result<Option<(Tenant, Key)>> {
        self.store.settings.require_revision_2("finding an operation by its provider key")?;
        self.require_transaction(no_transaction).await?;
        intervene::find_by_provider_key(&mut *self.session(), key).await
    }

    async fn intervene(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        action: &AdminAction,
    ) -> Result<Intervention> {
        self.require_transaction(no_transaction).await?;
        let id = OperationName::of_request(tenant, key).id();
        let intervention =
            intervene::apply_on(&mut *self.session(), &id, action, &mut Touched::default()).await?;
        self.store.crashes.reach(CrashPoint::BeforeCommit).await.map(|()| intervention)
    }

    pub(crate) async fn claim_with(&mut self, context: &ClaimContext) -> Result<Begin<()>> {
        self.require_transaction(no_transaction).await?;
        let claimed = self.session().claim(&context.claim).await;
        let result = match claimed {
            Ok(Claimed::Won) => {
                let point = CrashPoint::before_commit(context.claim.name.space);
                self.store.crashes.reach(point).await.map(Begin::New)
            }
            lost => lost.and_then(|lost| context.replay(lost)).map(Begin::Replay),
        };
        telemetry::claim(context.claim.name.space, &result);
        result
    }

    fn session(&mut self) -> Box<dyn Session + '_> {
        self.transaction.session(&self.store.backend)
    }

    async fn require_transaction(&mut self, refusal: fn() -> Error) -> Result<()> {
        if !self.has_transaction {
            let found = self.session().in_transaction().await?;
            self.has_transaction = found;
        }
        self.has_transaction.then_some(()).ok_or_else(refusal)
    }

    async fn finish(&mut self, finish: &Finish) -> Result<()> {
        self.require_transaction(|| Error::TransactionLost).await?;
        let finished = self.session().finish(finish).await?;
        finished.then_some(()).ok_or(Error::TransactionLost)?;
        self.store.crashes.reach(CrashPoint::BeforeCommit).await
    }
}

impl<B: Backend> UnitOfWork<B> for CallerTransaction<'_, B> {
    fn connection(&mut self) -> &mut B::Connection {
        // The caller could end the transaction on it.
        self.has_transaction = false;
        self.transaction
    }

    async fn enqueue_message(&mut self, mut message: Message) -> Result<String> {
        let key = message.id_or(prepare::random_id).to_owned();
        self.enqueue([message]).await.map(|()| key)
    }
}

fn no_transaction() -> Error {
    let reason =
        "it has no transaction, so this would commit apart from your own writes; begin one first";
    Error::invalid("connection", reason)
}

debug_fields!([B: Backend, T] CallerTransaction<'_, B, T>, |_|);
