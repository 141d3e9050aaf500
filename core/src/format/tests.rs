//! Pins every stored format. The expected values were worked out from `docs/operate/storage.md`
//! by another program. If one of these fails, stored data would be misread: mend the code, not
//! the test.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::answer::{self, Answer, Marks};
use super::headers;
use super::provider_key::{KeyParent, Role};
use crate::model::{
    Compensate, Envelope, Failure, Fingerprint, Message, OperationId, OperationName, Response,
    Space, Token,
};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn name(space: Space) -> OperationName {
    OperationName::new(space, "acmé", "0123456789abcdef")
}

#[test]
fn fingerprints_are_pinned() {
    assert_eq!(
        hex(Fingerprint::of("body").as_bytes()),
        "01810519901940e8b1c03171844e60bc8d7946fb6605fa82067385bea9295baa2f"
    );
    assert_eq!(
        hex(Fingerprint::of_parts(["bo", "", "dy"]).as_bytes()),
        "019d17f444a4a319c35b58e1cc929a06d5f67e1ef4ad1344c9455bef744884082e"
    );
}

#[test]
fn key_hashes_are_pinned() {
    assert_eq!(
        hex(name(Space::Tenant).id().as_bytes()),
        "e1f1b16281103d06bf590395f05c554eea5e0dc3beae4366520bc1aba290062b"
    );
    assert_eq!(
        hex(name(Space::Consumer).id().as_bytes()),
        "3e8ba706fe18c157e38b91fcc400aea2b056240b5b2d8d6220b764126580002a"
    );
    let envelope = Envelope {
        queue: "payments".into(),
        ordering_key: Some("é".into()),
        ..Envelope::default()
    };
    assert_eq!(
        hex(&envelope.ordering_hash().unwrap()),
        "3ac21196f479a09c2dd2b2e7f1f3284aa907c9a133ebdae74bb3460a98faee25"
    );
}

#[test]
fn provider_keys_are_pinned() {
    let operation = KeyParent::of_operation(
        "onceward",
        &name(Space::Tenant),
        Fingerprint::of("body").as_bytes(),
    );
    assert_eq!(operation.provider_key(Role::Deciding), "754386cc-7fba-8436-ab31-ee5516c7cf79");
    assert_eq!(
        operation.provider_key(Role::Enqueued("emails", 2)),
        "1cc60b70-09e8-8994-861c-aec2afc94b00"
    );
    assert_eq!(operation.provider_key(Role::Standalone), "7b177946-11b3-873c-b652-df265d0f2c9f");

    let mut parent = Envelope { queue: "payments".into(), id: "m-1".into(), ..Envelope::default() };
    assert_eq!(
        KeyParent::of_message("onceward", &parent).provider_key(Role::Enqueued("emails", 0)),
        "7d9fa778-07e0-877b-ab15-c4922e6825f1"
    );
    let with_tenant = Envelope { own_tenant: Some("acme".into()), ..parent.clone() };
    assert_eq!(
        KeyParent::of_message("onceward", &with_tenant).provider_key(Role::Enqueued("emails", 0)),
        "dc8b22cc-9550-8bdd-8c66-d8cf19aca271"
    );
    parent.operation = Some(name(Space::Tenant));
    let notice = |redrives| {
        KeyParent::of_message("onceward", &parent)
            .after_redrives(redrives)
            .provider_key(Role::Notice)
    };
    assert_eq!(notice(0), "b660fc40-6b33-8ee0-afaf-bfa874d33b1f");
    assert_eq!(notice(2), "cefe65d7-d7e5-83fc-a240-0cdf77ddf6df");

    let key =
        |redrives, role| KeyParent::of_message_in_any_store(&parent, redrives).provider_key(role);
    assert_eq!(key(0, Role::Compensation), "744d007c-aca1-88c9-b4ff-e5ba65dc9890");
    assert_eq!(key(0, Role::Resolution), "07e6bafe-2ad1-81e7-b2fc-cebf49b8c782");
    assert_eq!(key(1, Role::Renewed), "6dfe8494-8b4f-81df-bac0-ae37f0c08586");
}

#[test]
fn the_marks_of_a_death_are_pinned() {
    let compensation = OperationId::of_compensation(258, Token::from_slice(&[7; 16]).unwrap());
    let marks = Marks { cancelled: true, compensation: Some(compensation) };
    let stored = answer::encode_marked(&Failure::rejected("no"), marks);
    let summary =
        [&b"\x02\0\0\0\0\x01\0\0\0\x02no\x01onceward\0\0\0\0\0\0\x01\x02"[..], &[7; 16]].concat();
    assert_eq!(stored.verdict.as_deref(), Some(&summary[..]));
    assert_eq!(Marks::of(&stored), marks);
    assert_eq!(answer::decode_failure(stored).unwrap(), Failure::rejected("no"));
    let longest = answer::encode_marked(&Failure::rejected(&"x".repeat(99)), marks);
    assert!(longest.verdict.unwrap().len() <= 128);
}

#[test]
fn the_headers_that_hold_a_messages_settings_are_pinned() -> crate::model::Result<()> {
    for (when, name) in [
        (Compensate::IfRejected, "onceward-compensate-if-rejected"),
        (Compensate::Always, "onceward-compensate-always"),
    ] {
        let message = Message::new("q", "")?.with_private_header("a", "b")?;
        let mut message =
            message.with_compensation("undo", when)?.with_resolution_notice("told")?;
        headers::add_own(&mut message);
        let expected: [(_, &[u8]); 3] =
            [("onceward-private-a", b"b"), (name, b"undo"), ("onceward-on-resolve", b"told")];
        assert_eq!(Vec::from_iter(message.headers.iter()), expected);
    }
    let notice = headers::of_resolution(&Envelope::default(), &Response::new(200).without_body());
    assert_eq!(notice, &b"\0\0\0\x13onceward-resolution\0\0\0\x06\0\xc8\0\0\0\0"[..]);
    Ok(())
}

#[test]
fn responses_and_failures_are_pinned() {
    let response = Response::new(201).with_header("a", "b").with_body("hi");
    let content = b"\0\0\0\x0a\0\0\0\x01a\0\0\0\x01b\0\0\0\x02hi";
    let stored = answer::encode_response(&response);
    assert_eq!(
        (&stored.verdict.unwrap()[..], &stored.content.unwrap()[..]),
        (&b"\x01\0\xc9"[..], &content[..])
    );
    assert_eq!(
        answer::encode_response(&Response::new(201).without_body()).content.unwrap(),
        &b"\0\0\0\0"[..]
    );

    let failure = Failure::unknown("no").with_detail("why").with_result(response);
    let packed =
        [&b"\0\0\0\x0c\x02\x01\0\0\0\x01\0\0\0\x02no\0\0\0\x03why\0\xc9"[..], content].concat();
    assert_eq!(answer::pack_failure(&failure), packed);
    assert_eq!(answer::unpack_failure(packed.into()).unwrap(), failure);
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![3 => 0..4_u8, 1 => any::<u8>()], 0..24)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_response_returns_unchanged(
        status: u16,
        headers in prop::collection::vec((any::<String>(), bytes()), 0..4),
        body in prop::option::of(bytes()),
    ) {
        let response = headers.into_iter().fold(Response::new(status), |response, (name, value)| response.with_header(name, value));
        let response = Response { body: body.map(Bytes::from), ..response };
        prop_assert_eq!(&answer::decode_response(answer::encode_response(&response))?, &response);
        let failure = Failure::rejected("class").with_result(response);
        prop_assert_eq!(answer::decode_failure(answer::encode_failure(&failure))?, failure);
    }

    #[test]
    fn a_cut_response_is_never_read_as_a_shorter_one(body in bytes(), cut in 1..20_usize) {
        let Answer { verdict, content } = answer::encode_response(&Response::new(200).with_body(body));
        let content = content.map(|content| content.slice(..content.len().saturating_sub(cut)));
        let read = answer::decode_response(Answer { verdict, content });
        prop_assert!(read.ok().is_none_or(|response| response.body().is_none()));
    }
}
